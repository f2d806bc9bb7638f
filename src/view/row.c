#include "view/row.h"

#include "base/pages.h"

static void *pile_reserve(struct pile *pile, size_t size)
{
	if (G_LIKELY(size <= pile->size))
		return pile->data;
	size = (size_t)1 << g_bit_storage(size - 1);
	pile->data = pages_grow(pile->data, pile->size, size);
	pile->size = size;
	return pile->data;
}

void row_clear(struct row *row)
{
	g_free(row->loose);
	pages_free(row->packs.data, row->packs.size);
	pages_free(row->bytes.data, row->bytes.size);
	pages_free(row->summaries.data, row->summaries.size);
}

static uint8_t bytes_for(uint64_t value)
{
	return value ? (71 - __builtin_clzll(value)) / 8 : 0;
}

// Each field is written and read as a whole word, which may reach beyond the last span.
static inline uint8_t *put_field(uint8_t *at, uint64_t value, uint8_t bytes)
{
	memcpy(at, &value, sizeof(value));
	return at + bytes;
}

static void row_pack(struct row *row)
{
	const struct span *first = row->loose, *end = row->next;
	uint64_t length_bits = 0, tag_bits = 0;
	for (const struct span *span = first; span < end; span++) {
		length_bits |= span_ns(*span);
		tag_bits |= span->tag;
	}
	struct pack pack = { .start_ns = first->start_ns,
			     .start_bytes = bytes_for(end[-1].start_ns - first->start_ns),
			     .length_bytes = bytes_for(length_bits),
			     .tag_bytes = bytes_for(tag_bits) };
	pack.span_bytes = pack.start_bytes + pack.length_bytes + pack.tag_bytes;

	size_t number = row->count / PACK_SPANS;
	struct pack *packs = pile_reserve(&row->packs, (number + 1) * sizeof(pack));
	// This cannot overflow: only a few packs can be long enough for 16 bytes a span.
	pack.place = number ? packs[number - 1].place + packs[number - 1].span_bytes : 0;
	packs[number] = pack;

	size_t offset = (size_t)pack.place * PACK_SPANS;
	size_t size = offset + (size_t)(end - first) * pack.span_bytes + sizeof(uint64_t);
	uint8_t *at = (uint8_t *)pile_reserve(&row->bytes, size) + offset;
	for (const struct span *span = first; span < end; span++) {
		at = put_field(at, span->start_ns - pack.start_ns, pack.start_bytes);
		at = put_field(at, span_ns(*span), pack.length_bytes);
		at = put_field(at, span->tag, pack.tag_bytes);
	}
	row->count += end - first;
	row->next = row->loose;
}

void row_make_room(struct row *row)
{
	size_t count = row->next - row->loose;
	if (count == PACK_SPANS) {
		row_pack(row);
		return;
	}
	size_t capacity = MAX(4 * count, 1);
	row->loose = g_renew(struct span, row->loose, capacity);
	row->next = row->loose + count;
	row->loose_end = row->loose + capacity;
}

void row_append_cut(struct row *row, uint64_t start_ns, uint64_t end_ns, uint32_t tag)
{
	if (row->loose)
		start_ns = MAX(start_ns, row->next[-1].end_ns);
	row_append(row, start_ns, MAX(start_ns, end_ns), tag);
}

void row_seal(struct row *row)
{
	if (row->loose)
		row_pack(row);
	g_clear_pointer(&row->loose, g_free);
}

uint32_t row_find(const struct row *row, uint64_t time_ns)
{
	uint32_t low = 0;
	for (uint32_t high = row->count; low < high;) {
		uint32_t middle = low + (high - low) / 2;
		if (row_span(row, middle).end_ns < time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint32_t row_find_start(const struct row *row, uint64_t time_ns)
{
	uint32_t index = row_find(row, time_ns);
	return index + (index < row->count && row_span(row, index).start_ns < time_ns);
}
