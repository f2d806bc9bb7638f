// A part of a trace as a user names it, and the range that it comes to in one trace.
#pragma once

#include "trace/range.h"

#define RANGE_CHOICE_ALL ((struct range_choice){ .to_ns = UINT64_MAX })

struct range_choice {
	uint64_t from_ns, to_ns;
	// NULL-terminated, or NULL. Each is a list with commas of thread ids and globs of names.
	char **threads;
	int64_t snapshot; // From 1; 0 for all.
};

// Whether the trace's threads and notes must be complete before range_choice_resolve().
static inline bool range_choice_needs_tables(const struct range_choice *choice)
{
	return choice->threads || choice->snapshot;
}

// Fails, naming what there is, if a thread or the snapshot is not in the trace. Free
// `range->threads` with g_free().
bool range_choice_resolve(const struct range_choice *choice, const struct trace *trace,
			  struct range *range, GError **error);
