#include "sched/dat_salvage.h"

#include "sched/byte_order.h"

// A count of blocks, each with its two sizes.
static uint64_t end_of_blocks(struct cursor file, const struct dat_pages *pages, uint64_t start)
{
	cursor_seek(&file, start);
	for (uint32_t left = cursor_ordered(&file, 4, pages->big_endian); left && !file.overrun;
	     left--)
		cursor_bytes(&file, cursor_ordered(&file, 4, pages->big_endian) + 4);
	return file.overrun ? pages->end : file.at;
}

// Where the time goes back, another CPU begins.
static uint64_t end_of_pages(struct cursor file, const struct dat_pages *pages, uint64_t start)
{
	for (uint64_t at = start, before = 0; at < pages->end; at += pages->page_size) {
		cursor_seek(&file, at + pages->time_offset);
		uint64_t time = cursor_ordered(&file, 8, pages->big_endian);
		if (file.overrun)
			break;
		if (time < before)
			return at;
		before = time;
	}
	return pages->end;
}

void dat_salvage(struct cursor file, struct dat_pages pages, uint32_t most, GArray *extents)
{
	for (uint64_t at = pages.start; extents->len < most;) {
		at += (pages.page_size - at % pages.page_size) % pages.page_size;
		if (at >= MIN(pages.end, file.size))
			break;
		uint64_t end = (pages.is_packed ? end_of_blocks : end_of_pages)(file, &pages, at);
		struct dat_extent extent = { extents->len, at, end - at };
		g_array_append_val(extents, extent);
		if (end >= pages.end)
			break;
		at = end;
	}
}
