#include "sched/page_walk.h"

#include "sched/byte_order.h"

void page_walk_init(struct page_walk *walk, const struct page_layout *layout,
		    struct byte_stream *stream)
{
	*walk = (struct page_walk){ .layout = layout, .stream = stream };
}

void page_walk_clear(struct page_walk *walk)
{
	g_clear_pointer(&walk->joined, g_free);
}

// `*size` is less than a page at the end of the stream.
static bool next_page(struct page_walk *walk, const uint8_t **page, size_t *size, GError **error)
{
	size_t whole = walk->layout->size;
	for (*size = 0; *size < whole && walk->stream;) {
		if (!cursor_left(&walk->piece)) {
			walk->piece = cursor_over(NULL, 0, "pages");
			if (!walk->stream->next(walk->stream, &walk->piece.data, &walk->piece.size,
						error))
				return false;
			if (!walk->piece.size) {
				walk->stream = NULL;
				break;
			}
		}
		size_t taken = MIN(whole - *size, cursor_left(&walk->piece));
		if (taken == whole && !walk->big_endian) {
			*page = cursor_bytes(&walk->piece, whole);
		} else {
			*page = walk->joined = walk->joined ?: g_malloc(whole);
			cursor_copy(&walk->piece, walk->joined + *size, taken);
		}
		*size += taken;
	}
	return true;
}

bool page_walk_turn(struct page_walk *walk, GError **error)
{
	while (!walk->record) {
		if (walk->page.records.overrun && walk->stream) {
			walk->damaged_pages++;
			walk->follows_loss = true;
		}
		const uint8_t *data = NULL;
		size_t size;
		if (!next_page(walk, &data, &size, error))
			return false;
		if (!size)
			break;
		walk->bytes += size;
		if (walk->big_endian)
			page_from_big_endian(walk->layout, walk->big_endian, walk->joined, size);
		walk->page = ftrace_page_open(walk->layout, data, size);
		walk->follows_loss |= walk->page.follows_loss;
		walk->lost += walk->page.lost;
		walk->record = ftrace_page_next(&walk->page, &walk->record_size);
	}
	return true;
}
