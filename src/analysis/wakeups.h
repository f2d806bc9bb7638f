// Who wakes whom, and how long the woken then wait for a CPU.
#pragma once

#include "analysis/sched_rows.h"
#include "trace/histogram.h"

enum {
	WORST_CASES = 10
};

// From a wakeup to the CPU.
struct latency {
	uint64_t ns, woken_ns;
	uint32_t thread, waker;
	uint16_t cpu;
};

struct latencies {
	struct histogram histogram;
	uint64_t total_ns;
	struct latency worst[WORST_CASES]; // Longest first.
};

void latencies_add(struct latencies *latencies, struct latency latency);

// The same for most latencies, which are not among the worst. False if it did nothing.
static inline bool latencies_add_quickly(struct latencies *latencies, uint64_t ns)
{
	if (G_UNLIKELY(ns > latencies->worst[WORST_CASES - 1].ns ||
		       !histogram_add_quickly(&latencies->histogram, ns)))
		return false;
	latencies->total_ns += ns;
	return true;
}

struct wakeups *wakeups_new(void);
void wakeups_free(struct wakeups *wakeups);
void wakeups_forget(struct wakeups *wakeups);

// Both are for the caller to add to, and last until wakeups_forget().
struct latencies *wakeups_latencies(struct wakeups *wakeups, uint32_t thread);
uint64_t *wakeups_count(struct wakeups *wakeups, uint32_t waker, uint32_t woken);

// {count, total_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns, max_at_ns}
json_t *wakeups_latency_of(const struct wakeups *wakeups, uint32_t thread);
// Adds `wakeup_latency` and `wakers`, for the threads that are `chosen`.
void wakeups_describe(const struct wakeups *wakeups, const struct trace *trace, const bool *chosen,
		      json_t *object);
