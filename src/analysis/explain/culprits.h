// Follows time off the CPU to the thread that caused it: the waker, the waker's waker and so on,
// or whoever had the CPU. Finding them takes only the activity; their paths take another reading.
#pragma once

#include "analysis/explain/path_times.h"

struct culprit;

// `stretches` are of one thread and one kind, blocked or preempted. NULL if no thread is known
// to have caused them. Adds the windows that the chain needs to `timer`.
struct culprit *culprit_find(const struct trace *trace, const struct activity *activity,
			     const GArray *stretches, struct path_timer *timer);
void culprit_free(struct culprit *culprit);

// A cause's `by`, once the timer has finished.
json_t *culprit_json(struct culprit *culprit);
