// The edits of the text that lead into an image, and those that take functions out of it again.
#include "calls/x86_64/trampoline.h"

enum {
	EDITS_AT_A_TIME = 256,
	PREFIX_CS = 0x2e, // Means nothing in 64-bit code.
};

// Room for edits, since a GArray's functions would take most of the time.
struct edit_list {
	GArray *array;
	size_t count;
};

static struct edit_list edit_list_new(void)
{
	return (struct edit_list){ g_array_new(false, false, sizeof(struct image_edit)), 0 };
}

static GArray *edit_list_finish(struct edit_list *list)
{
	return g_array_set_size(list->array, list->count);
}

// Edits come nearly in order: only an island is up to a hop's reach out of place.
static struct image_edit *add_edit(struct edit_list *list, uint64_t address, uint8_t length)
{
	if (list->count == list->array->len)
		g_array_set_size(list->array, list->count + EDITS_AT_A_TIME);
	struct image_edit *first = (struct image_edit *)list->array->data;
	struct image_edit *edit = first + list->count++;
	for (; edit > first && edit[-1].address > address; edit--)
		*edit = edit[-1];
	*edit = (struct image_edit){ .address = address, .length = length };
	return edit;
}

static void add_transfer(struct edit_list *edits, uint64_t address, uint8_t length, uint8_t opcode,
			 uint64_t target)
{
	struct code code = { .bytes = add_edit(edits, address, length)->bytes, .address = address };
	while (code.size + JUMP_BYTES < length)
		code_byte(&code, PREFIX_CS);
	code_transfer(&code, opcode, target);
}

static void add_window(const struct image *image, size_t index, struct edit_list *edits)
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
		uint8_t *hop = add_edit(edits, head, HOP_BYTES)->bytes;
		hop[0] = OPCODE_SHORT_JUMP;
		hop[1] = window->island - (window->offset + HOP_BYTES);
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
	struct edit_list edits = edit_list_new();
	for (size_t i = first; i < end; i++) {
		if (image->patched[image_window(image, i)->function])
			add_window(image, i, &edits);
	}
	return edit_list_finish(&edits);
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

static void add_original(const struct image *image, uint32_t offset, uint8_t length,
			 struct edit_list *edits)
{
	if (length)
		memcpy(add_edit(edits, image->text_address + offset, length)->bytes,
		       image->plan->text.bytes + offset, length);
}

static void add_silencers(const struct image *image, size_t index, const bool *dropped,
			  struct edit_list *edits)
{
	const struct window *window = image_window(image, index);
	struct marks marks;
	trampoline_marks(image, index, &marks);
	for (size_t i = 0; i < marks.count; i++) {
		const struct mark *mark = &marks.list[i];
		if (mark_is_dropped(mark, window, dropped))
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

GArray *image_drop_edits(const struct image *image, const bool *dropped)
{
	const struct plan *plan = image->plan;
	g_autofree bool *stays_patched = image_find_patched(plan, &image->options, dropped);
	struct edit_list edits = edit_list_new(), silencers = edit_list_new();
	for (size_t i = 0, site = 0; i < plan->windows->len; i++) {
		const struct window *window = plan_window(plan, i);
		uint32_t function = window->function;
		site = plan_skip_sites(plan, site, window);
		if (stays_patched[function]) {
			if ((dropped && dropped[function]) || enters_another(plan, window, site))
				add_silencers(image, i, dropped, &silencers);
		} else if (image->patched[function]) {
			add_original(image, window->offset, window_edit_bytes(window), &edits);
			if (window->kind == WINDOW_HOP)
				add_original(image, window->island, JUMP_BYTES, &edits);
		}
	}
	g_autoptr(GArray) of_area = edit_list_finish(&silencers);
	return g_array_insert_vals(edit_list_finish(&edits),
				   image->area < image->text_address ? 0 : edits.count,
				   of_area->data, of_area->len);
}
