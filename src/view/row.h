// One line of the timeline: spans in time order that do not overlap, and a tree of summaries
// over them, so that drawing any stretch costs in proportion to its pixels.
//
// A span takes 16 bytes and the summaries under 3 more. A row is filled, sealed, and from then
// on only read, by any number of threads.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ROW_MAX_SPANS (UINT32_MAX - 1)
#define SPAN_IS_LONG (UINT32_C(1) << 31)
#define STATE_CPU_SHIFT 8

struct span {
	uint64_t start_ns;
	uint32_t length; // Nanoseconds, or SPAN_IS_LONG and an index into the row's `long_ends`.
	uint32_t tag; // What the span is: see enum row_kind.
};

enum row_kind {
	ROW_CALLS, // Tags are a function and SPAN_ flags.
	ROW_SAMPLES, // The same, for runs of samples that share a frame.
	ROW_STATES, // An enum thread_state, and from STATE_CPU_SHIFT up the CPU.
	ROW_RUNNING, // A thread.
	ROW_QUEUE, // The bits of a float: how many threads wait.
	ROW_COUNTER, // The bits of a float.
	ROW_INSTANTS, // A name.
	ROW_GAPS, // An enum gap_kind.
};

struct row_tree;

// All zeroes but `kind` is an empty row.
struct row {
	struct span *spans;
	uint32_t count;
	uint32_t capacity;
	GArray *long_ends;
	struct row_tree *tree;
	enum row_kind kind;
};

void row_clear(struct row *row);

static inline bool row_has_frames(const struct row *row)
{
	return row->kind == ROW_CALLS || row->kind == ROW_SAMPLES;
}

static inline bool row_has_values(const struct row *row)
{
	return row->kind == ROW_QUEUE || row->kind == ROW_COUNTER;
}

// For row_append() alone.
void row_grow(struct row *row);
uint32_t row_add_long_end(struct row *row, uint64_t end_ns);

// The span starts no earlier than the last one ends, and the row has under ROW_MAX_SPANS.
static inline void row_append(struct row *row, uint64_t start_ns, uint64_t end_ns, uint32_t tag)
{
	if (G_UNLIKELY(row->count == row->capacity))
		row_grow(row);
	uint64_t length = end_ns - start_ns;
	if (G_UNLIKELY(length >= SPAN_IS_LONG))
		length = row_add_long_end(row, end_ns);
	row->spans[row->count++] = (struct span){ start_ns, length, tag };
}

// Builds the summaries, after the last span.
void row_seal(struct row *row);

static inline uint64_t row_end_ns(const struct row *row, const struct span *span)
{
	if (G_UNLIKELY(span->length & SPAN_IS_LONG))
		return g_array_index(row->long_ends, uint64_t, span->length & ~SPAN_IS_LONG);
	return span->start_ns + span->length;
}

// The index of the first span that ends at or after the time, or the row's count.
uint32_t row_find(const struct row *row, uint64_t time_ns);
// The same for the first that starts at or after it.
uint32_t row_find_start(const struct row *row, uint64_t time_ns);

// The span that row_draw() would show for this stretch: of those that touch it the longest, or
// in a row of values the highest. NULL if there is none.
const struct span *row_pick(const struct row *row, uint64_t from_ns, uint64_t to_ns);

// One rectangle: a span at least a pixel wide, or the shorter ones that begin in one pixel.
// The page reads these as they are.
struct mark {
	float left; // In pixels from the start of the stretch, and cut a pixel outside it.
	float right;
	uint32_t tag; // Of the span that row_pick() would choose.
	float busy; // Of merged spans, the pixels they cover in sum. MARK_WHOLE for a single one.
};

#define MARK_WHOLE (-1.0F)

// Appends at most 2 * pixels + 8 marks, for pixels that are 2^shift nanoseconds wide.
void row_draw(const struct row *row, uint64_t from_ns, unsigned shift, uint32_t pixels,
	      GArray *marks);

static inline uint32_t value_tag(float value)
{
	uint32_t tag;
	memcpy(&tag, &value, sizeof(tag));
	return tag;
}

static inline float tag_value(uint32_t tag)
{
	float value;
	memcpy(&value, &tag, sizeof(value));
	return value;
}
