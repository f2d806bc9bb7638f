// Who wakes whom, and how long the woken then wait for a CPU.
#pragma once

#include "analysis/sched_rows.h"
#include "analysis/states.h"

struct wakeups *wakeups_new(void);
void wakeups_free(struct wakeups *wakeups);

// Takes a sleep that a wakeup ended.
void wakeups_add(struct wakeups *wakeups, const struct state_span *sleep);
// Takes the last span of a wait that led from a wakeup to a CPU.
void wakeups_add_latency(struct wakeups *wakeups, const struct state_span *wait);

// {count, total_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns, max_at_ns}
json_t *wakeups_latency_of(const struct wakeups *wakeups, uint32_t thread);
// Adds `wakeup_latency` and `wakers`, for the threads that are `chosen`.
void wakeups_describe(const struct wakeups *wakeups, const struct trace *trace, const bool *chosen,
		      json_t *object);
