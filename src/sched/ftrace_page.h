// The pages of the kernel's ring buffer: a time, a commit word, then records. Each record begins
// with 5 bits of type or length and 27 bits of time since the record before.
#pragma once

#include "base/cursor.h"

enum {
	MOST_PAGE_BYTES = 1 << 20,
	PAGE_LONGEST_SHORT_RECORD = 28, // In words of 4 bytes.
	PAGE_PADDING = 29,
	PAGE_TIME_EXTEND = 30,
	PAGE_TIME_STAMP = 31,
	PAGE_TYPE_BITS = 5,
	PAGE_DELTA_BITS = 27,
};

struct page_layout {
	uint32_t size; // Of a whole page.
	uint32_t time_offset, commit_offset, commit_size, data_offset;
};

// From the text of `header_page`. Fails with ERROR_DAMAGED.
bool page_layout_parse(struct page_layout *layout, const char *text, size_t size, GError **error);

struct ftrace_page {
	struct cursor records; // An overrun means that the page is damaged or cut.
	uint64_t time;
	bool follows_loss;
	uint64_t lost; // 0 if the kernel had no room to say.
};

// `size` is less than a page where a file is cut.
struct ftrace_page ftrace_page_open(const struct page_layout *layout, const uint8_t *data,
				    size_t size);

// The next record, whose time is then `page->time`; NULL after the last.
static inline const uint8_t *ftrace_page_next(struct ftrace_page *page, size_t *size)
{
	struct cursor *c = &page->records;
	while (cursor_left(c)) {
		uint32_t header = cursor_u32(c);
		uint32_t type = header & ((1 << PAGE_TYPE_BITS) - 1);
		uint64_t delta = header >> PAGE_TYPE_BITS;
		if (G_LIKELY(type <= PAGE_LONGEST_SHORT_RECORD)) {
			// A length word counts itself.
			*size = G_LIKELY(type) ? type * 4 :
						 ((size_t)cursor_u32(c) - 1) & ~(size_t)3;
			page->time += delta;
			return cursor_bytes(c, *size);
		}
		if (type == PAGE_PADDING && !delta)
			break;
		uint64_t word = cursor_u32(c);
		if (type == PAGE_PADDING) {
			cursor_bytes(c, word - 4);
			page->time += delta;
		} else if (type == PAGE_TIME_EXTEND) {
			page->time += word << PAGE_DELTA_BITS | delta;
		} else { // It has no room for the top bits.
			page->time = (page->time & UINT64_MAX << (32 + PAGE_DELTA_BITS)) |
				     word << PAGE_DELTA_BITS | delta;
		}
	}
	return NULL;
}
