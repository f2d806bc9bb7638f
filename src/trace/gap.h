// What the kinds of gap have in common, and what they are called.
#pragma once

#include "trace/event.h"

enum {
	GAP_KINDS = GAP_UNRECORDED + 1
};

// Whether it comes in time order with its thread's spans and samples.
static inline bool gap_is_in_thread_order(enum gap_kind kind)
{
	return kind == GAP_LOST_CALLS || kind == GAP_LOST_SAMPLES || kind == GAP_DECODE_ERROR;
}

// Whether it stands for events that should have been recorded.
static inline bool gap_is_loss(enum gap_kind kind)
{
	return gap_is_in_thread_order(kind) || kind == GAP_LOST_SCHED;
}

// The time before thread states began, in which nothing that should be there is missing.
static inline bool gap_is_lead_in(const struct event *gap)
{
	return gap->id == GAP_LOST_SCHED && (gap->flags & EVENT_INFERRED);
}

// The kind that a user is told of. Calls that a ring overwrote between two snapshots were never to
// be kept: they take a loss's place among the events, but are only not recorded.
static inline enum gap_kind gap_shown_kind(const struct event *gap)
{
	return gap->id == GAP_LOST_CALLS && (gap->flags & EVENT_INFERRED) ? GAP_UNRECORDED :
									    gap->id;
}

const char *gap_name(enum gap_kind kind);
