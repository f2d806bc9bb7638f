// A part of a trace, and the sink that lets only that part through. Times are not shifted.
#pragma once

#include "trace/sink.h"

#define RANGE_ALL ((struct range){ .to_ns = UINT64_MAX })

struct range {
	uint64_t from_ns, to_ns; // `to_ns` is UINT64_MAX for the end of the trace.
	// A flag for each of the first `thread_count` threads; NULL for all threads.
	const bool *threads;
	size_t thread_count;
	uint64_t min_duration_ns; // Shorter calls are left out; their time stays with the caller.
	uint32_t snapshot; // Only the hits of this one belong to it, counted from 1; or 0.
};

static inline bool range_has_thread(const struct range *range, uint32_t thread)
{
	return !range->threads || (thread < range->thread_count && range->threads[thread]);
}

static inline bool range_has_snapshot(const struct range *range, uint64_t number)
{
	return !range->snapshot || range->snapshot == number;
}

static inline bool range_is_all(const struct range *range)
{
	return !range->from_ns && range->to_ns == UINT64_MAX && !range->threads &&
	       !range->min_duration_ns;
}

// A call that crosses an edge is cut there and marked as inferred. The time before the range
// becomes a GAP_UNRECORDED, and threads that are left out become NO_THREAD in partial switches.
typedef struct range_filter range_filter_t;

struct range_filter *range_filter_new(const struct range *range, struct sink *next);
void range_filter_free(struct range_filter *filter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(range_filter_t, range_filter_free)

// It holds nothing back between batches that the last event would not release.
struct sink *range_filter_sink(struct range_filter *filter);
// How many calls in the range were shorter than the minimum.
uint64_t range_filter_thinned(const struct range_filter *filter);
