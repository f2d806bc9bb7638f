// How many scheduler events and instants of each name a range holds, and what was lost there.
#pragma once

#include "analysis/sched_rows.h"
#include "trace/event.h"

struct event_counts {
	uint64_t last_ns; // Of all events, in the range or not.
	uint64_t lost_events, losses;
	bool has_states, has_switches, partial;
	bool has_wakeups; // Other than births.

	struct sched_range range;
	GArray *totals; // uint64_t, by label.
	GHashTable *by_thread; // Thread and label -> count, in place of `totals`; or NULL.
};

// `by_thread` is slower, and lets the result leave threads out.
void event_counts_init(struct event_counts *counts, struct sched_range range, bool by_thread);
void event_counts_clear(struct event_counts *counts);

// Returns whether the scheduler's analyses have any use for these events.
bool event_counts_add(struct event_counts *counts, const struct event *events, size_t count);
// An object of counts by name. A switch belongs to the thread that leaves.
json_t *event_counts_describe(const struct event_counts *counts, const struct trace *trace,
			      const bool *chosen);
