#include "base/pages.h"
#include "calls/x86_64/probe.h"
#include "calls/x86_64/trampoline.h"

enum {
	PREFETCH_WINDOWS = 16,
	PREFIX_CS = 0x2e, // Means nothing in 64-bit code.
};

static const struct window *window_at(const struct plan *plan, size_t index)
{
	return &g_array_index(plan->windows, struct window, index);
}

static void want_site(const struct plan *plan, const struct site *site, bool *patched)
{
	if (site)
		patched[window_at(plan, plan_window_from(plan, site->offset))->function] = true;
}

// A function's windows are in use if it has a probe, or lends an island to one whose windows are.
static bool *find_patched(const struct plan *plan, const struct image_options *options,
			  const bool *dropped)
{
	bool *patched = g_new0(bool, plan->function_count + 1);
	for (size_t i = 0; i < plan->function_count; i++)
		patched[i] = reason_state(plan->verdicts[i].reason) <= PLAN_ENTRY_ONLY &&
			     (!options->selection || options->selection[i]) &&
			     !(dropped && dropped[i]);
	for (size_t i = 0; i < options->point_count; i++)
		want_site(plan, plan_point_site(plan, options->points[i].address), patched);
	if (options->loader_probe)
		want_site(plan, plan_loader_site(plan), patched);
	for (bool changed = true; changed;) {
		changed = false;
		for (size_t i = 0; i < plan->windows->len; i++) {
			const struct window *window = window_at(plan, i);
			if (window->host != NO_FUNCTION && patched[window->function] &&
			    !patched[window->host])
				changed = patched[window->host] = true;
		}
	}
	return patched;
}

static size_t skip_sites(const struct plan *plan, size_t site, const struct window *window)
{
	while (site < plan->sites->len &&
	       g_array_index(plan->sites, struct site, site).offset < window->offset)
		site++;
	return site;
}

static size_t size_bound(const struct plan *plan, const struct image_options *options,
			 const bool *patched)
{
	size_t size = 0;
	for (size_t i = 0, site = 0; i < plan->windows->len; i++) {
		const struct window *window = window_at(plan, i);
		site = skip_sites(plan, site, window);
		if (patched[window->function])
			size += trampoline_size_bound(plan, options, window, site);
	}
	return size ? PROBE_ROUTINES_BYTES + size : 0;
}

size_t image_size_bound(const struct plan *plan, const struct image_options *options)
{
	g_autofree bool *patched = find_patched(plan, options, NULL);
	return size_bound(plan, options, patched);
}

static void copy_options(struct image *image, const struct image_options *options)
{
	size_t count = image->plan->function_count;
	uint8_t *selection = g_malloc(count + 1);
	for (size_t i = 0; i < count; i++)
		selection[i] = options->selection ? options->selection[i] : IMAGE_TRACE;
	image->options = *options;
	image->options.selection = selection;
	image->options.points =
		g_memdup2(options->points, options->point_count * sizeof(*options->points));
}

static void emit_trampolines(struct image *image)
{
	const struct plan *plan = image->plan;
	struct code *code = &image->code;
	probe_emit_routines(code);
	while (code->size < PROBE_ROUTINES_BYTES)
		code_byte(code, 0xcc);
	g_autoptr(GArray) fixups = g_array_new(false, false, sizeof(struct fixup));
	for (size_t i = 0, site = 0; i < plan->windows->len; i++) {
		size_t ahead = MIN(i + PREFETCH_WINDOWS, plan->windows->len - 1);
		__builtin_prefetch(plan->text.bytes + window_at(plan, ahead)->offset);
		image->starts[i] = code->size;
		site = skip_sites(plan, site, window_at(plan, i));
		if (image->patched[window_at(plan, i)->function])
			trampoline_emit(image, i, site, fixups);
	}
	image->starts[plan->windows->len] = code->size;
	for (size_t i = 0; i < fixups->len; i++) {
		const struct fixup *fixup = &g_array_index(fixups, struct fixup, i);
		code_aim(code, fixup->end, fixup->end, trampoline_label(image, fixup->target));
	}
}

static bool reaches(const struct image *image, size_t size)
{
	uint64_t text = image->text_address, area = image->code.address;
	return MAX(text + image->plan->text.size, area + size) - MIN(text, area) <= INT32_MAX;
}

struct image *image_new(const struct plan *plan, const struct image_options *options, uint64_t area,
			GError **error)
{
	g_autoptr(image_t) image = g_new0(struct image, 1);
	image->plan = plan;
	copy_options(image, options);
	image->text_address = plan->text.base + options->bias;
	image->patched = find_patched(plan, options, NULL);
	image->starts = g_new0(uint32_t, plan->windows->len + 1);
	image->code.address = area;
	size_t bound = size_bound(plan, options, image->patched);
	if (!bound)
		return g_steal_pointer(&image);
	if (reaches(image, bound)) {
		image->code_room = bound;
		image->code.bytes = pages_new(bound);
		emit_trampolines(image);
		if (!image->code.out_of_reach)
			return g_steal_pointer(&image);
	}
	g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
		    "the trampolines of %s would be more than 2 GB from its code or data",
		    module_info(plan->module)->name);
	return NULL;
}

void image_free(struct image *image)
{
	if (!image)
		return;
	g_free((void *)image->options.selection);
	g_free((void *)image->options.points);
	pages_free(image->code.bytes, image->code_room);
	g_free(image->starts);
	g_free(image->patched);
	g_free(image);
}

const uint8_t *image_code(const struct image *image, size_t *size)
{
	*size = image->code.size;
	return image->code.bytes;
}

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
	uint64_t trampoline = image->code.address + image->starts[index];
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

GArray *image_edits(const struct image *image)
{
	size_t count = image->plan->windows->len;
	GArray *edits = g_array_sized_new(false, false, sizeof(struct image_edit), count);
	for (size_t i = 0; i < count; i++) {
		if (image->patched[image_window(image, i)->function])
			add_window(image, i, edits);
	}
	return edits;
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
			add_transfer(edits, image->code.address + mark->start, JUMP_BYTES,
				     OPCODE_JUMP, image->code.address + mark->end);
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
	g_autofree bool *was_patched = find_patched(plan, &image->options, before);
	g_autofree bool *stays_patched = find_patched(plan, &image->options, after);
	GArray *edits = g_array_new(false, false, sizeof(struct image_edit));
	g_autoptr(GArray) silencers = g_array_new(false, false, sizeof(struct image_edit));
	for (size_t i = 0, site = 0; i < plan->windows->len; i++) {
		const struct window *window = window_at(plan, i);
		uint32_t function = window->function;
		site = skip_sites(plan, site, window);
		if (stays_patched[function]) {
			if ((after && after[function]) || enters_another(plan, window, site))
				add_silencers(image, i, before, after, silencers);
		} else if (was_patched[function]) {
			add_original(image, window->offset, window_edit_bytes(window), edits);
			if (window->kind == WINDOW_HOP)
				add_original(image, window->island, JUMP_BYTES, edits);
		}
	}
	return g_array_insert_vals(edits,
				   image->code.address < image->text_address ? 0 : edits->len,
				   silencers->data, silencers->len);
}

uint64_t image_enter(const struct image *image, uint64_t pc)
{
	uint64_t offset = pc - image->text_address;
	if (offset >= image->plan->text.size)
		return pc;
	size_t index = plan_window_from(image->plan, offset);
	if (index == image->plan->windows->len)
		return pc;
	const struct window *window = image_window(image, index);
	if (offset <= window->offset || !image->patched[window->function])
		return pc;
	uint64_t label = trampoline_label(image, offset);
	return label ? label : pc;
}

bool image_locate(const struct image *image, uint64_t pc, struct image_place *place)
{
	uint64_t offset = pc - image->code.address;
	if (offset >= image->code.size)
		return false;
	*place = (struct image_place){ .function = SIZE_MAX };
	size_t window;
	if (!trampoline_at(image, pc, &window))
		return true;
	struct marks marks;
	trampoline_marks(image, window, &marks);
	const struct mark *mark = marks_find(&marks, offset);
	*place = (struct image_place){ .function = image_window(image, window)->function,
				       .original = image->text_address + mark->original,
				       .exact = offset == mark->start && mark->kind != MARK_GLUE };
	return true;
}
