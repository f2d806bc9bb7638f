// The edits of the text that lead into an image, and those that take functions out of it again.
#include "calls/x86_64/trampoline.h"

enum {
	PREFIX_CS = 0x2e // Means nothing in 64-bit code.
};

// Edits come nearly in order: only an island is up to a hop's reach out of place.
static void add_edit(GArray *edits, const struct image_edit *edit)
{
	size_t index = edits->len;
	while (index && g_array_index(edits, struct image_edit, index - 1).address > edit->address)
		index--;
	g_array_insert_val(edits, index, *edit);
}

static void add_transfer(GArray *edits, uint64_t address, uint8_t length, uint8_t opcode,
			 uint64_t target)
{
	struct image_edit edit = { .address = address, .length = length };
	struct code code = { .bytes = edit.bytes, .address = address };
	while (code.size + JUMP_BYTES < length)
		code_byte(&code, PREFIX_CS);
	code_transfer(&code, opcode, target);
	add_edit(edits, &edit);
}

static void add_window(const struct image *image, size_t index, GArray *edits)
{
	const struct window *window = image_window(image, index);
	uint64_t head = image->text_address + window->offset;
	uint64_t trampoline = image->area + image->starts[index];
	switch ((enum window_kind)window->kind) {
	case WINDOW_JUMP:
		add_transfer(edits, head, JUMP_BYTES, OPCODE_JUMP, trampoline);
		break;
	case WINDOW_CALL:
		add_transfer(edits, head, window->length, OPCODE_CALL, trampoline);
		break;
	case WINDOW_HOP: {
		uint8_t distance = window->island - (window->offset + HOP_BYTES);
		add_edit(edits,
			 &(struct image_edit){ head, HOP_BYTES, { OPCODE_SHORT_JUMP, distance } });
		add_transfer(edits, image->text_address + window->island, JUMP_BYTES, OPCODE_JUMP,
			     trampoline);
		break;
	}
	case WINDOW_BYPASSED:
		break;
	}
}

static GArray *edits_of_windows(const struct image *image, size_t first, size_t end)
{
	GArray *edits = g_array_sized_new(false, false, sizeof(struct image_edit), end - first);
	for (size_t i = first; i < end; i++) {
		if (image->patched[image_window(image, i)->function])
			add_window(image, i, edits);
	}
	return edits;
}

GArray *image_edits(const struct image *image)
{
	return edits_of_windows(image, 0, image->plan->windows->len);
}

GArray *image_part_edits(const struct image *image, size_t part)
{
	return edits_of_windows(image, image->parts[part].first_window,
				image->parts[part + 1].first_window);
}

static void add_original(const struct image *image, uint32_t offset, uint8_t length, GArray *edits)
{
	struct image_edit edit = { .address = image->text_address + offset, .length = length };
	memcpy(edit.bytes, image->plan->text.bytes + offset, length);
	if (length)
		add_edit(edits, &edit);
}

static void add_silencers(const struct image *image, size_t index, const bool *before,
			  const bool *after, GArray *edits)
{
	const struct window *window = image_window(image, index);
	struct marks marks;
	trampoline_marks(image, index, &marks);
	for (size_t i = 0; i < marks.count; i++) {
		const struct mark *mark = &marks.list[i];
		if (mark_is_dropped(mark, window, after) && !mark_is_dropped(mark, window, before))
			add_transfer(edits, image->area + mark->start, JUMP_BYTES, OPCODE_JUMP,
				     image->area + mark->end);
	}
}

static bool enters_another(const struct plan *plan, const struct window *window, size_t first_site)
{
	for (size_t i = first_site; i < plan->sites->len; i++) {
		const struct site *site = &g_array_index(plan->sites, struct site, i);
		if (site->offset >= window->offset + window->length)
			break;
		if (site->into_middle)
			return true;
	}
	return false;
}

GArray *image_drop_edits(const struct image *image, const bool *before, const bool *after)
{
	const struct plan *plan = image->plan;
	g_autofree bool *was_patched = image_find_patched(plan, &image->options, before);
	g_autofree bool *stays_patched = image_find_patched(plan, &image->options, after);
	GArray *edits = g_array_new(false, false, sizeof(struct image_edit));
	g_autoptr(GArray) silencers = g_array_new(false, false, sizeof(struct image_edit));
	for (size_t i = 0, site = 0; i < plan->windows->len; i++) {
		const struct window *window = plan_window(plan, i);
		uint32_t function = window->function;
		site = plan_skip_sites(plan, site, window);
		if (stays_patched[function]) {
			if ((after && after[function]) || enters_another(plan, window, site))
				add_silencers(image, i, before, after, silencers);
		} else if (was_patched[function]) {
			add_original(image, window->offset, window_edit_bytes(window), edits);
			if (window->kind == WINDOW_HOP)
				add_original(image, window->island, JUMP_BYTES, edits);
		}
	}
	return g_array_insert_vals(edits, image->area < image->text_address ? 0 : edits->len,
				   silencers->data, silencers->len);
}
