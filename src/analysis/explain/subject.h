// Picks what to explain, and the typical calls to compare it with.
#pragma once

#include "analysis/explain.h"
#include "analysis/explain/activity.h"
#include "analysis/explain/census.h"

enum {
	// A trigger's call is sought among this many more of the slowest than its rank.
	SUBJECT_SPARE_CALLS = 32
};

struct subject {
	// "call", "interval", "samples", "thread" or "wait"; NULL if there is nothing to explain.
	const char *kind;
	const char *chosen_by; // "selection", "function", "trigger" or "unusual".
	const char *name; // Belongs to the evidence.
	struct call call; // The time explained. `function` may be NO_FUNCTION.
	uint64_t missed_ns; // How long before that it began.
	const char *cut_by; // "filter" or "range" if that has taken calls out of it; else NULL.
	bool stands_out;
	uint64_t calls; // How many were timed, this one included.
	uint64_t typical_ns;
	bool has_typical;
	GArray *typical; // Of struct call; may be empty even if `has_typical`.
	const json_t *hit;
};

void subject_clear(struct subject *subject);

// What the first reading gave.
struct evidence {
	const struct trace *trace;
	const json_t *notes; // A copy, since each reading replaces those of the trace.
	const struct census *census;
	const struct activity *activity;
	uint64_t end_ns;
};

// NO_THREAD if the trace has none.
uint32_t thread_with_id(const struct trace *trace, uint64_t tid);

bool subject_choose(const struct evidence *evidence, const struct explain_options *options,
		    struct subject *subject, GError **error);
