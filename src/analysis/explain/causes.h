// Divides a call's extra time, beyond what typical calls take, among a few call paths.
#pragma once

#include "analysis/explain/path_times.h"

enum cause_reason {
	REASON_TIME, // There is nothing to compare with.
	REASON_SLOWER,
	REASON_MORE_CALLS,
	REASON_NEW_PATH,
	REASON_PROBES,
	REASON_UNRECORDED,
	REASON_SCATTERED, // Parts that are each too small to name.
};

const char *cause_reason_name(enum cause_reason reason);

struct cause {
	enum time_kind kind;
	enum cause_reason reason;
	uint64_t ns;
	uint32_t node; // It covers the paths below this one too, except those of other causes.
	uint32_t reason_node; // The node or ancestor where the call departs from typical ones.
	json_t *within; // The functions below that hold most of it, as [{name, ns}]; or NULL.
};

struct comparison {
	const struct trace *trace;
	struct path_times *slow, *typical; // On one tree.
	size_t typical_count; // How many calls `typical` sums up; may be 0.
	double call_cost_ns;
};

// An array of struct cause, which with `usual_ns` adds up to the time of `slow`.
GArray *causes_find(const struct comparison *comparison, uint64_t *usual_ns);

// The deepest path that holds most of the time of one kind, and in `ns`, how much it holds.
uint32_t dominant_path(struct path_times *times, enum time_kind kind, uint64_t *ns);
