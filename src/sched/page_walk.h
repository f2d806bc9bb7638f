// The records of one CPU, page after page.
#pragma once

#include "sched/byte_stream.h"
#include "sched/format_set.h"
#include "sched/ftrace_page.h"

struct page_walk {
	struct ftrace_page page; // `page.time` is that of the current record.
	const uint8_t *record; // NULL after the last.
	size_t record_size;
	// Gathered from the pages opened so far. The user clears them.
	bool follows_loss;
	uint64_t lost;

	uint64_t bytes, damaged_pages;
	const struct page_layout *layout;
	const struct format_set *big_endian; // For the user to set, if the pages are.
	struct byte_stream *stream;
	struct cursor piece;
	uint8_t *joined; // For a page that lies in several pieces.
};

// Both arguments outlive the walk. There is no current record yet.
void page_walk_init(struct page_walk *walk, const struct page_layout *layout,
		    struct byte_stream *stream);
void page_walk_clear(struct page_walk *walk);

// Goes on to the first record of a later page, if there is no current one.
bool page_walk_turn(struct page_walk *walk, GError **error);

// Goes on to the next record.
static inline bool page_walk_next(struct page_walk *walk, GError **error)
{
	walk->record = ftrace_page_next(&walk->page, &walk->record_size);
	return G_LIKELY(walk->record) || page_walk_turn(walk, error);
}
