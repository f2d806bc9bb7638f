// Each thread's stack and last calls at one moment, such as a crash.
#pragma once

#include "analysis/explain/activity.h"
#include "trace/range.h"

struct last_moments;

// Of the range's threads, at its end.
struct last_moments *last_moments_new(const struct range *range);
void last_moments_free(struct last_moments *moments);

void last_moments_feed(struct last_moments *moments, const struct event *events, size_t count);

// The `stacks` of an explanation: `first_thread`, then the others by their latest call. Threads
// that had left all their calls are left out.
json_t *last_moments_json(const struct last_moments *moments, const struct trace *trace,
			  const struct activity *activity, uint32_t first_thread);
