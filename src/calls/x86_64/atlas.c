#include "calls/x86_64/atlas.h"

enum {
	BATCH_BYTES = 32 << 10
};

void bit_set_range(bitmap *bits, uint32_t start, uint32_t end)
{
	while (start < end) {
		uint32_t count = MIN(end - start, 64 - start % 64);
		bits[start / 64] |= UINT64_MAX >> (64 - count) << start % 64;
		start += count;
	}
}

bool bit_any(const bitmap *bits, uint32_t start, uint32_t end)
{
	while (start < end) {
		uint64_t word =
			atomic_load_explicit(&bits[start / 64], memory_order_relaxed) >> start % 64;
		if (word)
			return start + __builtin_ctzll(word) < end;
		start = (start | 63) + 1;
	}
	return false;
}

static void place_pieces(struct atlas *atlas)
{
	const struct text *text = atlas->text;
	const struct text_range *range = (const struct text_range *)text->ranges->data;
	const struct text_range *last = range + text->ranges->len - 1;
	for (uint32_t i = 0; i < atlas->piece_count; i++) {
		const struct module_function *function = &atlas->functions[i];
		struct piece *piece = &atlas->pieces[i];
		uint64_t start = MAX(function->address, text->base) - text->base;
		while (range < last && start >= range->end)
			range++;
		piece->start = piece->end = piece->limit = MIN(start, text->size);
		if (function->address < text->base || start < range->start || start >= range->end) {
			piece->facts = PIECE_BROKEN;
			continue;
		}
		piece->limit = range->end;
		if (i + 1 < atlas->piece_count)
			piece->limit = MIN(range->end, function[1].address - text->base);
		piece->end = MIN(start + function->size, piece->limit);
		if (piece->end == piece->start)
			piece->facts = PIECE_BROKEN;
	}
}

static void make_batches(struct atlas *atlas)
{
	GArray *batches = g_array_new(false, false, sizeof(struct batch));
	for (uint32_t i = 0; i < atlas->piece_count;) {
		struct batch batch = { .first = i };
		while (i < atlas->piece_count &&
		       atlas->pieces[i].start - atlas->pieces[batch.first].start < BATCH_BYTES)
			i++;
		batch.end = i;
		batch.transfers = g_array_new(false, false, sizeof(struct edge));
		batch.references = g_array_new(false, false, sizeof(struct edge));
		g_array_append_val(batches, batch);
	}
	atlas->batch_count = batches->len;
	atlas->batches = (struct batch *)g_array_free(batches, false);
}

struct atlas *atlas_new(struct plan *plan)
{
	struct atlas *atlas = g_new(struct atlas, 1);
	const struct text *text = &plan->text;
	size_t count;
	const struct module_function *functions = module_functions(plan->module, &count);
	*atlas = (struct atlas){ .module = plan->module,
				 .text = text,
				 .functions = functions,
				 .verdicts = plan->verdicts,
				 .pieces = g_new0(struct piece, count),
				 .piece_count = count,
				 .starts = bitmap_new(text),
				 .branched = bitmap_new(text),
				 .pinned = bitmap_new(text),
				 .called = bitmap_new(text),
				 .stored = bitmap_new(text),
				 .taken = bitmap_new(text),
				 .spare = bitmap_new(text) };
	place_pieces(atlas);
	make_batches(atlas);
	return atlas;
}

void atlas_free(struct atlas *atlas)
{
	if (!atlas)
		return;
	for (uint32_t i = 0; i < atlas->batch_count; i++) {
		g_array_unref(atlas->batches[i].transfers);
		g_array_unref(atlas->batches[i].references);
		g_free(atlas->batches[i].shapes);
	}
	void *blocks[] = { atlas->batches,  atlas->pieces, atlas->starts,
			   atlas->branched, atlas->pinned, atlas->called,
			   atlas->stored,   atlas->taken,  atlas->spare };
	for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++)
		g_free(blocks[i]);
	g_free(atlas);
}

uint32_t atlas_piece_at(const struct atlas *atlas, int64_t offset)
{
	uint32_t low = 0, high = atlas->piece_count;
	while (low < high) {
		uint32_t middle = (low + high) / 2;
		if (atlas->pieces[middle].start <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low && offset < atlas->pieces[low - 1].end ? low - 1 : NO_FUNCTION;
}
