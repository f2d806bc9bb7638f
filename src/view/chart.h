// A whole trace in memory, arranged for drawing: tracks, each a stack of rows.
//
// Calls live in rows alone, one row for each thread and depth. Other events are far fewer, and
// are kept as they came besides. Once sealed, a chart is only read, by any number of threads.
#pragma once

#include "trace/sink.h"
#include "view/row.h"

// The page counts in doubles, which hold every nanosecond up to here: 104 days.
#define CHART_MAX_NS (UINT64_C(1) << 53)

// The tag of a call: its function, and above that these.
enum {
	SPAN_FUNCTION = (1 << 24) - 1,
	SPAN_BEGIN_INFERRED = 1 << 24,
	SPAN_END_INFERRED = 1 << 25,
	SPAN_UNFINISHED = 1 << 26,
	SPAN_SUSPENDED = 1 << 27,
	SPAN_RESUMED = 1 << 28,
	SPAN_BEGIN_ESTIMATED = 1 << 29,
	SPAN_END_ESTIMATED = 1 << 30,
};
// It starts when its caller does. That places a call of no length between two that touch.
#define SPAN_WITH_CALLER (UINT32_C(1) << 31)

static inline uint32_t span_begin_bits(uint8_t flags)
{
	return (flags & EVENT_INFERRED ? SPAN_BEGIN_INFERRED : 0) |
	       (flags & EVENT_ESTIMATED ? SPAN_BEGIN_ESTIMATED : 0) |
	       (flags & EVENT_CONTINUED ? SPAN_RESUMED : 0);
}

static inline uint32_t span_end_bits(uint8_t flags)
{
	return (flags & EVENT_INFERRED ? SPAN_END_INFERRED : 0) |
	       (flags & EVENT_ESTIMATED ? SPAN_END_ESTIMATED : 0) |
	       (flags & EVENT_CONTINUED ? SPAN_SUSPENDED : 0) |
	       (flags & EVENT_UNFINISHED ? SPAN_UNFINISHED : 0);
}

static inline uint8_t span_begin_flags(uint32_t tag)
{
	return (tag & SPAN_BEGIN_INFERRED ? EVENT_INFERRED : 0) |
	       (tag & SPAN_BEGIN_ESTIMATED ? EVENT_ESTIMATED : 0) |
	       (tag & SPAN_RESUMED ? EVENT_CONTINUED : 0);
}

static inline uint8_t span_end_flags(uint32_t tag)
{
	return (tag & SPAN_END_INFERRED ? EVENT_INFERRED : 0) |
	       (tag & SPAN_END_ESTIMATED ? EVENT_ESTIMATED : 0) |
	       (tag & SPAN_SUSPENDED ? EVENT_CONTINUED : 0) |
	       (tag & SPAN_UNFINISHED ? EVENT_UNFINISHED : 0);
}

struct track_key {
	enum row_kind kind;
	uint32_t thread; // Or NO_THREAD.
	uint32_t cpu; // Or NO_CPU. A track of neither belongs to the whole trace.
	uint32_t id; // A counter's name, or a kind of gap. Else 0.
};

struct track {
	struct track_key key;
	struct row *rows; // The outermost first. Only calls and samples have more than one.
	uint32_t row_count;
	uint32_t first_row; // Its number among all rows of the chart.
	GArray *events; // Instants, counters and gaps: the event behind each span. Else NULL.
};

struct chart {
	struct trace *trace;
	uint64_t start_ns; // Of the part that was loaded.
	uint64_t end_ns;
	uint64_t call_count, sample_count;
	GPtrArray *tracks;
	uint32_t row_count;
	GArray *sched_events; // In the scheduler's order, its gaps too.
	// For each thread of the trace, NULL or its samples and the gaps that keep their order.
	GPtrArray *thread_events;
	GPtrArray *blocks; // The arguments of instants.
	GStringChunk *strings;
};

typedef struct chart chart_t;

// It takes over the trace, and is filled by a builder.
struct chart *chart_new(struct trace *trace);
void chart_free(struct chart *chart);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(chart_t, chart_free)

// A row and its place.
struct row_ref {
	const struct track *track;
	const struct row *row;
	uint32_t depth;
};

// `number` is below the chart's `row_count`.
struct row_ref chart_row(const struct chart *chart, uint32_t number);

// Whether a gap comes among the scheduler's events, or among its thread's spans and samples.
bool gap_keeps_sched_order(const struct event *gap);
bool gap_keeps_thread_order(const struct event *gap);

// Counts the spans and events that start in each of `count` equal parts of what was loaded.
void chart_activity(const struct chart *chart, uint64_t *counts, size_t count);
