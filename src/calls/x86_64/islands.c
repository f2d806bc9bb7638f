// In order of preference an island lies in padding, in the bytes that a window has to spare, in
// a window that is widened for it, or in a new window. Bytes of the hop's own function come before
// a neighbour's, since a neighbour that lends cannot be unpatched alone.
#include "calls/x86_64/islands.h"

struct placer {
	const struct atlas *atlas;
	const struct text *text;
	struct window *windows;
	size_t count;
	GArray *added;
	bitmap *covered; // By a window.
	bitmap *written; // By a jump.
};

// One hop's search.
struct quest {
	struct window *hop;
	uint32_t lowest, highest; // Where its island may start.
	size_t first, end; // The windows nearby.
	bool own; // Whether to look in its own function, or in the others.
};

static bool is_open(const struct placer *placer, const struct quest *quest, uint32_t island)
{
	return island >= quest->lowest && island <= quest->highest &&
	       !bit_any(placer->written, island, island + JUMP_BYTES);
}

static bool settle(struct placer *placer, struct quest *quest, uint32_t island, uint32_t host)
{
	quest->hop->island = island;
	quest->hop->host = host;
	bit_set_range(placer->written, island, island + JUMP_BYTES);
	return true;
}

static bool is_spare(const struct placer *placer, uint32_t start, uint32_t end)
{
	while (start < end && bit_test(placer->atlas->spare, start))
		start++;
	return start >= end;
}

static bool try_padding(struct placer *placer, struct quest *quest)
{
	for (uint32_t at = quest->lowest; at <= quest->highest; at++) {
		if (is_spare(placer, at, at + JUMP_BYTES) && is_open(placer, quest, at))
			return settle(placer, quest, at, NO_FUNCTION);
	}
	return false;
}

static bool can_host(const struct placer *placer, const struct quest *quest,
		     const struct window *window)
{
	return window->kind == WINDOW_JUMP &&
	       (window->function == quest->hop->function) == quest->own &&
	       text_same_page(placer->text, window->offset, quest->hop->offset);
}

static bool try_remainder(struct placer *placer, struct quest *quest, const struct window *window)
{
	uint32_t end = window->offset + window->length;
	for (uint32_t at = window->offset + JUMP_BYTES; at < end; at++) {
		if (is_spare(placer, end, at + JUMP_BYTES) && is_open(placer, quest, at))
			return settle(placer, quest, at, window->function);
	}
	return false;
}

// The piece around `offset`, if its code may be moved for a hop's sake.
static const struct piece *lender_at(const struct placer *placer, uint32_t offset)
{
	const struct atlas *atlas = placer->atlas;
	uint32_t index = atlas_piece_at(atlas, offset);
	if (index == NO_FUNCTION ||
	    !(atlas->pieces[atlas->verdicts[index].owner].facts & PIECE_LENDS))
		return NULL;
	return &atlas->pieces[index];
}

// The length of the instruction if a window can take it in and run on after it, or else 0.
static uint32_t movable_length(const struct placer *placer, const struct piece *piece, uint32_t at)
{
	struct instruction op = instruction_decode(placer->text, at, piece->end);
	if ((op.kind != OP_PLAIN && op.kind != OP_NOP && op.kind != OP_BRANCH) ||
	    op.traits & TRAIT_FIXED || bit_test(placer->covered, at) ||
	    bit_test(placer->atlas->spare, at) || atlas_is_split(placer->atlas, at, op.length))
		return 0;
	return op.length;
}

static bool runs_on(const struct placer *placer, const struct window *window)
{
	struct instruction op = { 0 };
	uint32_t end = window->offset + window->length;
	for (uint32_t at = window->offset; at < end; at += op.length)
		op = instruction_decode(placer->text, at, end);
	return !instruction_ends_flow(op);
}

static bool try_longer(struct placer *placer, struct quest *quest, struct window *window)
{
	const struct piece *piece = lender_at(placer, window->offset);
	if (!piece || !runs_on(placer, window))
		return false;
	struct window longer = *window;
	for (;;) {
		uint32_t end = longer.offset + longer.length;
		uint32_t length = movable_length(placer, piece, end);
		if (!length || longer.length + length > WINDOW_MAX_BYTES ||
		    (longer.length && atlas_is_target(placer->atlas, end)))
			return false;
		longer.length += length;
		if (try_remainder(placer, quest, &longer))
			break;
	}
	*window = longer;
	bit_set_range(placer->covered, longer.offset, longer.offset + longer.length);
	return true;
}

// Moves the window's jump back far enough for an island to follow it.
static bool try_earlier(struct placer *placer, struct quest *quest, struct window *window)
{
	const struct piece *piece = lender_at(placer, window->offset);
	uint32_t head = window->offset;
	while (piece && window->offset - head < JUMP_BYTES) {
		if (atlas_is_target(placer->atlas, head))
			return false;
		do
			head--;
		while (!bit_test(placer->atlas->starts, head));
		if (!movable_length(placer, piece, head))
			return false;
	}
	uint32_t island = head + JUMP_BYTES, length = window->offset + window->length - head;
	if (!piece || length > WINDOW_MAX_BYTES || island < quest->lowest ||
	    island > quest->highest || !text_same_page(placer->text, head, window->offset))
		return false;
	bit_set_range(placer->covered, head, window->offset);
	bit_set_range(placer->written, head, window->offset);
	window->offset = head;
	window->length = length;
	return settle(placer, quest, island, window->function);
}

static bool try_windows(struct placer *placer, struct quest *quest)
{
	for (size_t i = quest->first; i < quest->end; i++) {
		struct window *window = &placer->windows[i];
		if (can_host(placer, quest, window) && try_remainder(placer, quest, window))
			return true;
	}
	for (size_t i = quest->first; i < quest->end; i++) {
		struct window *window = &placer->windows[i];
		if (can_host(placer, quest, window) &&
		    (try_longer(placer, quest, window) || try_earlier(placer, quest, window)))
			return true;
	}
	return false;
}

static bool try_new_window(struct placer *placer, struct quest *quest)
{
	const struct atlas *atlas = placer->atlas;
	for (uint32_t at = MAX(quest->lowest, JUMP_BYTES) - JUMP_BYTES; at < quest->highest; at++) {
		uint32_t index =
			bit_test(atlas->starts, at) ? atlas_piece_at(atlas, at) : NO_FUNCTION;
		if (index == NO_FUNCTION)
			continue;
		struct window window = { .offset = at,
					 .function = atlas->verdicts[index].owner,
					 .host = NO_FUNCTION,
					 .kind = WINDOW_JUMP };
		if (can_host(placer, quest, &window) && try_longer(placer, quest, &window)) {
			bit_set_range(placer->written, at, at + JUMP_BYTES);
			g_array_append_val(placer->added, window);
			return true;
		}
	}
	return false;
}

static bool place_island(struct placer *placer, size_t index)
{
	struct window *hop = &placer->windows[index];
	int64_t from = hop->offset + HOP_BYTES;
	int64_t page =
		hop->offset - (int64_t)((placer->text->base + hop->offset) % TEXT_PAGE_BYTES);
	int64_t end = MIN(page + TEXT_PAGE_BYTES, placer->text->size);
	if (end < JUMP_BYTES)
		return false;
	struct quest quest = { .hop = hop,
			       .lowest = MAX(from + INT8_MIN, MAX(page, 0)),
			       .highest = MIN(from + INT8_MAX, end - JUMP_BYTES),
			       .first = index,
			       .end = index };
	while (quest.first &&
	       placer->windows[quest.first - 1].offset + WINDOW_MAX_BYTES > quest.lowest)
		quest.first--;
	while (quest.end < placer->count &&
	       placer->windows[quest.end].offset <= quest.highest + JUMP_BYTES)
		quest.end++;
	struct quest own = quest;
	own.own = true;
	return try_padding(placer, &quest) || try_windows(placer, &own) ||
	       try_windows(placer, &quest) || try_new_window(placer, &own) ||
	       try_new_window(placer, &quest);
}

static int compare_windows(const void *a, const void *b)
{
	const struct window *left = a, *right = b;
	return (left->offset > right->offset) - (left->offset < right->offset);
}

static void merge_windows(GArray *windows, GArray *added)
{
	g_array_sort(added, compare_windows);
	size_t old = windows->len, extra = added->len;
	g_array_set_size(windows, old + extra);
	struct window *all = (struct window *)windows->data;
	while (extra) {
		const struct window *next = &g_array_index(added, struct window, extra - 1);
		size_t last = old + extra - 1;
		if (old && all[old - 1].offset > next->offset) {
			all[last] = all[--old];
		} else {
			all[last] = *next;
			extra--;
		}
	}
}

void islands_place(const struct atlas *atlas, GArray *windows, GArray *stranded)
{
	g_autoptr(GArray) added = g_array_new(false, false, sizeof(struct window));
	g_autofree bitmap *covered = bitmap_new(atlas->text);
	g_autofree bitmap *written = bitmap_new(atlas->text);
	struct placer placer = { .atlas = atlas,
				 .text = atlas->text,
				 .windows = (struct window *)windows->data,
				 .count = windows->len,
				 .added = added,
				 .covered = covered,
				 .written = written };
	for (size_t i = 0; i < placer.count; i++) {
		const struct window *window = &placer.windows[i];
		bit_set_range(covered, window->offset, window->offset + window->length);
		bit_set_range(written, window->offset, window->offset + window_edit_bytes(window));
	}
	for (size_t i = 0; i < placer.count; i++) {
		if (placer.windows[i].kind == WINDOW_HOP && !place_island(&placer, i))
			g_array_append_val(stranded, placer.windows[i]);
	}
	merge_windows(windows, added);
}
