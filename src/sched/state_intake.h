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
	GArray *heard_ns; // By CPU: the time of its last record.
	GHashTable *births; // Parent's tid -> the ids of a child that it has yet to wake.
};

void state_intake_init(struct state_intake *intake, const struct format_set *formats,
		       bool no_children);
// Clears the history too, which the caller initialises.
void state_intake_clear(struct state_intake *intake);

perf_record_visitor state_intake_take;
