// Recordings of big-endian machines. Their pages are turned into little-endian ones as they are
// read.
#pragma once

#include "sched/format_set.h"
#include "sched/ftrace_page.h"

// An unsigned number of 1 to 8 bytes.
static inline uint64_t cursor_ordered(struct cursor *c, size_t size, bool big_endian)
{
	uint64_t value = cursor_uint(c, size);
	return big_endian ? GUINT64_SWAP_LE_BE(value) >> (64 - 8 * size) : value;
}

// Turns the page's header, and each record's header and numbers, in place. `size` is less than a
// page where a file is cut.
void page_from_big_endian(const struct page_layout *layout, const struct format_set *formats,
			  uint8_t *page, size_t size);
