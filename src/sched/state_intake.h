// Turns perf's records, in time order, into state records.
#pragma once

#include "sched/format_set.h"
#include "sched/state_history.h"
#include "source/perf_rings.h"

struct state_intake {
	struct tasks tasks;
	struct state_history history;
	const struct format_set *formats; // Of the tracepoints; NULL with context-switch records.
	bool no_children;
	GArray *cpus; // What was last heard from each.
	uint64_t bytes; // Of the records of the last reading.
	GHashTable *births; // Parent's tid -> the ids of a child that it has yet to wake.
};

void state_intake_init(struct state_intake *intake, const struct format_set *formats,
		       bool no_children);
// Clears the history too, which the caller initialises.
void state_intake_clear(struct state_intake *intake);

// Takes all that the rings hold, and returns the time up to which that is.
uint64_t state_intake_read(struct state_intake *intake, struct perf_rings *rings);
