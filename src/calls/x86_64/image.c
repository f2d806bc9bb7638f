// Lays an image out and writes it. The trampolines of each part start on a page of their own, at a
// place that follows from bounds alone, so the parts can be written side by side. They are not
// kept: one that is wanted later is made again.
#include "base/parallel.h"
#include "calls/x86_64/probe.h"
#include "calls/x86_64/trampoline.h"

enum {
	PART_TEXT_BYTES = 128 << 10,
	LIGHT_PARTS_A_HELPER = 32,
	PREFETCH_WINDOWS = 16,
};

static void want_site(const struct plan *plan, const struct site *site, bool *patched)
{
	if (site)
		patched[plan_window(plan, plan_window_from(plan, site->offset))->function] = true;
}

bool *image_find_patched(const struct plan *plan, const struct image_options *options,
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
		want_site(plan, plan->loader_site, patched);
	for (bool changed = true; changed;) {
		changed = false;
		for (size_t i = 0; i < plan->windows->len; i++) {
			const struct window *window = plan_window(plan, i);
			if (window->host != NO_FUNCTION && patched[window->function] &&
			    !patched[window->host])
				changed = patched[window->host] = true;
		}
	}
	return patched;
}

static void copy_options(struct image *image, const struct image_options *options)
{
	size_t count = image->plan->function_count;
	uint8_t *selection = g_malloc(count + 1);
	if (options->selection)
		memcpy(selection, options->selection, count);
	else
		memset(selection, IMAGE_TRACE, count);
	image->options = *options;
	image->options.selection = selection;
	image->options.points =
		g_memdup2(options->points, options->point_count * sizeof(*options->points));
	image->options.tail_calls = g_memdup2(
		options->tail_calls, options->tail_call_count * sizeof(*options->tail_calls));
}

static void bound_part(void *context, size_t index)
{
	struct image *image = context;
	const struct plan *plan = image->plan;
	struct image_part *part = &image->parts[index];
	size_t bound = 0;
	for (size_t i = part->first_window, site = part->first_site; i < part[1].first_window;
	     i++) {
		const struct window *window = plan_window(plan, i);
		site = plan_skip_sites(plan, site, window);
		if (image->patched[window->function])
			bound += trampoline_size_bound(plan, &image->options, window, site);
	}
	part->bound = bound;
}

static void divide_text(struct image *image)
{
	const struct plan *plan = image->plan;
	size_t skew = plan->text.base % TEXT_PAGE_BYTES;
	image->part_count = (skew + plan->text.size) / PART_TEXT_BYTES + 1;
	image->parts = g_new0(struct image_part, image->part_count + 1);
	for (size_t i = 1; i <= image->part_count; i++) {
		uint32_t border = i * PART_TEXT_BYTES - skew;
		size_t window = plan_window_from(plan, border);
		window += window < plan->windows->len && plan_window(plan, window)->offset < border;
		image->parts[i].first_window = window;
		image->parts[i].first_site = plan_site_from(plan, border);
	}
}

// All of an image but its address and where each trampoline starts.
static struct image *lay_out(const struct plan *plan, const struct image_options *options)
{
	struct image *image = g_new0(struct image, 1);
	image->plan = plan;
	copy_options(image, options);
	image->text_address = plan->text.base + options->bias;
	image->patched = image_find_patched(plan, options, NULL);
	divide_text(image);
	parallel_run(image->part_count, image->part_count / LIGHT_PARTS_A_HELPER, bound_part,
		     image);
	size_t end = PROBE_ROUTINES_BYTES;
	for (size_t i = 0; i < image->part_count; i++) {
		struct image_part *part = &image->parts[i];
		part->start = end;
		end += part->bound;
		if (part->bound)
			image->size = end += -end % TEXT_PAGE_BYTES;
	}
	return image;
}

size_t image_size_bound(const struct plan *plan, const struct image_options *options)
{
	g_autoptr(image_t) image = lay_out(plan, options);
	return image->size;
}

struct emission {
	struct image *image;
	const struct image_writer *writer;
	GArray **far_fixups; // For each part, those that lead into another.
};

static bool fail_out_of_reach(const struct image *image, GError **error)
{
	return fail_with(error, ERROR_UNSUPPORTED,
			 "the trampolines of %s would be more than 2 GB from its code or data",
			 module_info(image->plan->module)->name);
}

static bool write_code(const struct emission *emission, const struct code *code, GError **error)
{
	if (code->out_of_reach)
		return fail_out_of_reach(emission->image, error);
	return !code->size || emission->writer->write(emission->writer->context, code->address,
						      code->bytes, code->size, error);
}

// Leaves in `fixups` those whose targets' places are not yet known.
static void aim_near_fixups(const struct image *image, const struct image_part *part,
			    struct code *code, GArray *fixups)
{
	size_t left = 0;
	for (size_t i = 0; i < fixups->len; i++) {
		struct fixup fixup = g_array_index(fixups, struct fixup, i);
		size_t window = plan_window_from(image->plan, fixup.target);
		if (window >= part->first_window && window < part[1].first_window)
			code_aim(code, fixup.end, fixup.end, trampoline_label(image, fixup.target));
		else
			g_array_index(fixups, struct fixup, left++) = fixup;
	}
	g_array_set_size(fixups, left);
}

static bool emit_part(void *context, size_t index, GError **error)
{
	const struct emission *emission = context;
	struct image *image = emission->image;
	const struct plan *plan = image->plan;
	const struct image_part *part = &image->parts[index];
	g_autofree uint8_t *bytes = g_malloc(part->bound);
	struct code code = { .bytes = bytes, .address = image->area + part->start };
	GArray *fixups = emission->far_fixups[index];
	for (size_t i = part->first_window, site = part->first_site; i < part[1].first_window;
	     i++) {
		size_t ahead = MIN(i + PREFETCH_WINDOWS, plan->windows->len - 1);
		__builtin_prefetch(plan->text.bytes + plan_window(plan, ahead)->offset);
		image->starts[i] = part->start + code.size;
		site = plan_skip_sites(plan, site, plan_window(plan, i));
		if (image->patched[plan_window(plan, i)->function])
			trampoline_emit(image, i, site, &code, fixups);
	}
	g_assert(code.size <= part->bound);
	aim_near_fixups(image, part, &code, fixups);
	return write_code(emission, &code, error);
}

static bool aim_far_fixups(void *context, size_t index, GError **error)
{
	const struct emission *emission = context;
	const struct image *image = emission->image;
	const GArray *fixups = emission->far_fixups[index];
	for (size_t i = 0; i < fixups->len; i++) {
		const struct fixup *fixup = &g_array_index(fixups, struct fixup, i);
		uint8_t distance[4];
		uint64_t end = image->area + image->parts[index].start + fixup->end;
		struct code code = { .bytes = distance, .address = end - sizeof(distance) };
		code_distance(&code, trampoline_label(image, fixup->target));
		if (!write_code(emission, &code, error))
			return false;
	}
	return true;
}

static bool emit_all(struct image *image, const struct image_writer *writer, GError **error)
{
	g_autoptr(GPtrArray) fixups = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	for (size_t i = 0; i < image->part_count; i++)
		g_ptr_array_add(fixups, g_array_new(false, false, sizeof(struct fixup)));
	struct emission emission = { image, writer, (GArray **)fixups->pdata };
	g_auto(code_t) routines = image_code_at(image, image->area);
	size_t shared = writer->one_thread ? 0 : image->part_count;
	return write_code(&emission, &routines, error) &&
	       parallel_try(image->part_count, shared / 2, emit_part, &emission, error) &&
	       parallel_try(image->part_count, shared / LIGHT_PARTS_A_HELPER, aim_far_fixups,
			    &emission, error);
}

static bool reaches(const struct image *image)
{
	uint64_t text = image->text_address, area = image->area;
	return MAX(text + image->plan->text.size, area + image->size) - MIN(text, area) <=
	       INT32_MAX;
}

struct image *image_new(const struct plan *plan, const struct image_options *options, uint64_t area,
			const struct image_writer *writer, GError **error)
{
	g_autoptr(image_t) image = lay_out(plan, options);
	image->area = area;
	image->starts = g_new0(uint32_t, plan->windows->len + 1);
	image->starts[plan->windows->len] = image->size;
	bool written = !image->size || (reaches(image) ? emit_all(image, writer, error) :
							 fail_out_of_reach(image, error));
	return written ? g_steal_pointer(&image) : NULL;
}

void image_free(struct image *image)
{
	if (!image)
		return;
	g_free((void *)image->options.selection);
	g_free((void *)image->options.points);
	g_free((void *)image->options.tail_calls);
	g_free(image->parts);
	g_free(image->starts);
	g_free(image->patched);
	g_free(image);
}

size_t image_size(const struct image *image)
{
	return image->size;
}

size_t image_part_count(const struct image *image)
{
	return image->part_count;
}

struct code image_code_at(const struct image *image, uint64_t address)
{
	size_t window;
	if (trampoline_at(image, address, &window))
		return trampoline_code(image, window);
	struct code code = { .bytes = g_malloc(PROBE_ROUTINES_BYTES), .address = image->area };
	probe_emit_routines(&code);
	return code;
}

bool image_reads_clock(const struct image *image, uint64_t pc)
{
	static const uint8_t rdtsc[] = { 0x0f, 0x31 };
	g_auto(code_t) code = image_code_at(image, pc);
	return code_holds(&code, pc, sizeof(rdtsc)) &&
	       memcmp(code.bytes + (pc - code.address), rdtsc, sizeof(rdtsc)) == 0;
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
	uint64_t offset = pc - image->area;
	if (offset >= image->size)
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
