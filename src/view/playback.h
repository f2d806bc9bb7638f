// Turns a chart back into events, so that the page's numbers come from the same analyses as those
// of `report`.
#pragma once

#include <stdatomic.h>

#include "trace/range.h"
#include "trace/timed_call.h"
#include "view/chart.h"

// Calls are given only if they touch the range, and then whole. Other events are all given. The
// one thing lost is the `stack_bytes` of begins.
struct playback {
	const struct chart *chart;
	struct range range;
	bool outermost_only; // For a sink that needs no more of the calls than where they end.
	const atomic_bool *cancelled; // Once it is set, playing fails with ERROR_GONE. May be NULL.
	// If not NULL, it gets the calls that lie well inside the range, instead of the sink.
	struct call_counter *counter;
};

bool playback_run(const struct playback *playback, struct sink *sink, GError **error);
// The same through a range filter, so that the sink gets just the range.
bool playback_run_cut(const struct playback *playback, struct sink *sink, GError **error);

// The spans of a row that touch a range: from `first` to before `end`.
struct row_part {
	uint32_t first, end;
};

static inline struct row_part row_part(const struct row *row, const struct range *range)
{
	return (struct row_part){ row_find(row, range->from_ns),
				  row_find_start(row, MIN(range->to_ns, CHART_MAX_NS) + 1) };
}
