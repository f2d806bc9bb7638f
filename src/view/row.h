// One line of the timeline: spans in time order that do not overlap.
//
// They are kept in packs of 16, each with just the bytes for a start, a length and a tag that its
// spans need: about 6 in all. A row is filled, sealed, and from then on only read, by any number
// of threads.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ROW_MAX_SPANS (UINT32_MAX - 1)
#define STATE_CPU_SHIFT 8
#define PACK_SPANS 16

struct span {
	uint64_t start_ns;
	uint64_t end_ns;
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

struct pack {
	uint64_t start_ns; // Of its first span. The others count from it.
	uint32_t place; // In the row's `bytes`, divided by PACK_SPANS.
	uint8_t start_bytes, length_bytes, tag_bytes;
	uint8_t span_bytes; // Their sum.
};

struct pile {
	void *data; // From base/pages.h.
	size_t size;
};

// All zeroes but `kind` is an empty row.
struct row {
	// Until it is sealed: the newest spans, which are not yet packed, and room for more.
	struct span *loose, *next, *loose_end;
	uint32_t count; // Of the packed ones.
	enum row_kind kind;
	struct pile packs, bytes;
	struct pile summaries; // See drawing.h.
};

void row_clear(struct row *row);

static inline bool row_has_frames(const struct row *row)
{
	return row->kind == ROW_CALLS || row->kind == ROW_SAMPLES;
}

static inline bool kind_has_values(enum row_kind kind)
{
	return kind == ROW_QUEUE || kind == ROW_COUNTER;
}

// For row_append() alone.
void row_make_room(struct row *row);

// The span starts no earlier than the last one ends, and the row has under ROW_MAX_SPANS.
static inline void row_append(struct row *row, uint64_t start_ns, uint64_t end_ns, uint32_t tag)
{
	if (G_UNLIKELY(row->next == row->loose_end))
		row_make_room(row);
	*row->next++ = (struct span){ start_ns, end_ns, tag };
}

// The same for a span that may overlap the last one, and then loses that part.
void row_append_cut(struct row *row, uint64_t start_ns, uint64_t end_ns, uint32_t tag);

// After the last span, and harmless to repeat. What follows is for sealed rows.
void row_seal(struct row *row);

// Reads the spans of one pack, faster than row_span() for each.
struct unpacking {
	const uint8_t *at;
	struct pack pack;
	uint64_t start_mask, length_mask, tag_mask;
};

static inline struct unpacking unpacking_from(const struct row *row, uint32_t index)
{
	static const uint64_t masks[] = {
		0,	    0xff,	  0xffff,	  0xffffff,
		0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff,
		UINT64_MAX
	};
	struct pack pack = ((const struct pack *)row->packs.data)[index / PACK_SPANS];
	size_t offset =
		(size_t)pack.place * PACK_SPANS + (size_t)index % PACK_SPANS * pack.span_bytes;
	return (struct unpacking){ (const uint8_t *)row->bytes.data + offset, pack,
				   masks[pack.start_bytes], masks[pack.length_bytes],
				   masks[pack.tag_bytes] };
}

static inline uint64_t packed_word(const uint8_t *at)
{
	uint64_t word;
	memcpy(&word, at, sizeof(word));
	return word;
}

static inline struct span unpacking_next(struct unpacking *from)
{
	const uint8_t *length = from->at + from->pack.start_bytes;
	uint64_t start_ns = from->pack.start_ns + (packed_word(from->at) & from->start_mask);
	uint32_t tag = packed_word(length + from->pack.length_bytes) & from->tag_mask;
	from->at += from->pack.span_bytes;
	return (struct span){ start_ns, start_ns + (packed_word(length) & from->length_mask), tag };
}

static inline struct span row_span(const struct row *row, uint32_t index)
{
	struct unpacking unpacking = unpacking_from(row, index);
	return unpacking_next(&unpacking);
}

// Reads a row onwards from some span, as far as it has more.
struct row_reader {
	const struct row *row;
	uint32_t index;
	uint32_t pack_end; // The index up to which `unpacking` serves.
	struct unpacking unpacking;
};

static inline struct row_reader row_reader_from(const struct row *row, uint32_t index)
{
	return (struct row_reader){ .row = row, .index = index };
}

static inline struct span row_reader_next(struct row_reader *reader)
{
	if (G_UNLIKELY(reader->index >= reader->pack_end)) {
		reader->unpacking = unpacking_from(reader->row, reader->index);
		reader->pack_end = (reader->index / PACK_SPANS + 1) * PACK_SPANS;
	}
	reader->index++;
	return unpacking_next(&reader->unpacking);
}

static inline uint64_t span_ns(struct span span)
{
	return span.end_ns - span.start_ns;
}

// The index of the first span that ends at or after the time, or the row's count.
uint32_t row_find(const struct row *row, uint64_t time_ns);
// The same for the first that starts at or after it.
uint32_t row_find_start(const struct row *row, uint64_t time_ns);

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
