// Follows time off the CPU to the thread that caused it: the waker, the waker's waker and so on,
// or whoever had the CPU. Finding them takes only the activity; their paths take another reading.
#pragma once

#include "analysis/explain/path_times.h"
#include "analysis/explain/wake_guess.h"

struct culprit;

struct pursuit {
	const struct trace *trace;
	const struct activity *activity;
	struct wake_guess *guess; // For a trace without wakeups; else NULL.
	struct path_timer *timer; // Gets the windows that each chain needs.
};

// `stretches` are the thread's, and of one kind, blocked or preempted. NULL if no thread is known
// to have caused them.
struct culprit *culprit_find(const struct pursuit *pursuit, uint32_t thread,
			     const GArray *stretches);
void culprit_free(struct culprit *culprit);

// A cause's `by`, once the timer has finished.
json_t *culprit_json(struct culprit *culprit);
