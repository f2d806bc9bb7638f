#include "calls/live/patch.h"

#include <string.h>

#include "base/clock.h"
#include "base/parallel.h"
#include "calls/live/pool.h"

enum {
	PARTS_TO_LOG_A_HELPER = 8
};

struct shared_image {
	struct image *image;
};

struct patch *patch_new(const struct unit *unit, uint64_t bias)
{
	const struct module_info *info = module_info(unit->module);
	const struct module_segment *last = &info->segments[info->segment_count - 1];
	struct patch *patch = g_new(struct patch, 1);
	*patch = (struct patch){
		.unit = unit,
		.bias = bias,
		.text = { bias + info->segments[0].address,
			  bias + last->address + last->memory_size },
	};
	return patch;
}

struct patch *patch_copy(const struct patch *patch)
{
	struct patch *copy = g_memdup2(patch, sizeof(*patch));
	copy->dropped = g_memdup2(patch->dropped, patch->unit->function_count);
	if (copy->owner)
		g_rc_box_acquire(copy->owner);
	return copy;
}

static void clear_shared_image(void *shared)
{
	image_free(((struct shared_image *)shared)->image);
}

void patch_free(struct patch *patch)
{
	if (!patch)
		return;
	if (patch->owner)
		g_rc_box_release_full(patch->owner, clear_shared_image);
	g_free(patch->dropped);
	g_free(patch);
}

static struct image_options options_of(const struct patch *patch, bool lossless)
{
	const struct unit *unit = patch->unit;
	return (struct image_options){
		.bias = patch->bias,
		.first_id = unit->first_id,
		.selection = unit->selection,
		.points = (const struct image_point *)unit->points->data,
		.point_count = unit->points->len,
		.tail_calls = (const struct image_tail_call *)unit->tail_calls->data,
		.tail_call_count = unit->tail_calls->len,
		.lossless = lossless,
		.loader_probe = true,
	};
}

size_t patch_code_bound(const struct patch *patch, bool lossless)
{
	struct image_options options = options_of(patch, lossless);
	return patch->unit->plan ? image_size_bound(patch->unit->plan, &options) : 0;
}

GArray *patch_changes_of(const GArray *edits)
{
	GArray *changes = g_array_sized_new(false, false, sizeof(struct text_change), edits->len);
	g_array_set_size(changes, edits->len);
	for (size_t i = 0; i < edits->len; i++) {
		const struct image_edit *edit = &g_array_index(edits, struct image_edit, i);
		g_array_index(changes, struct text_change, i) =
			(struct text_change){ edit->address, NULL, edit->bytes, edit->length };
	}
	return changes;
}

GArray *patch_changes_from_file(const struct patch *patch, const GArray *edits, GError **error)
{
	g_autoptr(GArray) changes = patch_changes_of(edits);
	const uint8_t *file = NULL;
	uint64_t start = 0;
	size_t available = 0;
	for (size_t i = 0; i < changes->len; i++) {
		struct text_change *change = &g_array_index(changes, struct text_change, i);
		if (change->address - start + change->length > available) {
			start = change->address;
			file = module_bytes(patch->unit->module, start - patch->bias, &available);
		}
		if (!file || available < change->length) {
			g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED,
				    "its code lies outside the file");
			return NULL;
		}
		change->before = file + (change->address - start);
	}
	return g_steal_pointer(&changes);
}

struct installation {
	const struct patch *patch;
	const struct target_process *process;
	GPtrArray *log; // A piece for each part of the image.
};

static bool write_trampolines(void *context, uint64_t address, const void *bytes, size_t size,
			      GError **error)
{
	return target_write(((struct installation *)context)->process, address, bytes, size, error);
}

static bool log_part(void *context, size_t part, GError **error)
{
	const struct installation *installation = context;
	const struct patch *patch = installation->patch;
	g_autoptr(GArray) edits = image_part_edits(patch->image, part);
	g_autoptr(GArray) changes = patch_changes_from_file(patch, edits, error);
	if (changes)
		installation->log->pdata[part] = area_log_piece(patch->area, changes);
	return changes;
}

bool patch_prepare(struct patch *patch, const struct target_process *process, bool lossless,
		   const uint8_t *selection, GError **error)
{
	struct image_options options = options_of(patch, lossless);
	options.selection = selection;
	g_autoptr(GPtrArray) log = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	struct installation installation = { patch, process, log };
	struct image_writer writer = { write_trampolines, &installation,
				       !target_takes_any_writer() };
	if (!area_begin(process, patch->area, error))
		return false;
	struct image *image =
		image_new(patch->unit->plan, &options, area_code(patch->area), &writer, error);
	if (!image)
		return false;
	patch->owner = g_rc_box_new(struct shared_image);
	patch->image = patch->owner->image = image;
	g_ptr_array_set_size(log, (int)image_part_count(image));
	return parallel_try(log->len, log->len / PARTS_TO_LOG_A_HELPER, log_part, &installation,
			    error) &&
	       area_write_log(process, patch->area, image_size(image), log, error);
}

// Whether one write can make both changes and leave no page that it touches without one.
static bool continues_run(const struct text_change *last, const struct text_change *next)
{
	return next->address / PAGE_BYTES <= last->address / PAGE_BYTES + 1 &&
	       (uint64_t)(next->before - last->before) == next->address - last->address;
}

static bool write_run(const struct target_process *process, const struct text_change *first,
		      const struct text_change *last, GError **error)
{
	size_t size = last->address + last->length - first->address;
	g_autofree uint8_t *bytes = g_memdup2(first->before, size);
	for (const struct text_change *change = first; change <= last; change++)
		text_change_copy(bytes + (change->address - first->address), change->after,
				 change->length);
	return target_write(process, first->address, bytes, size, error);
}

static bool write_part(void *context, size_t part, GError **error)
{
	const struct installation *installation = context;
	g_autoptr(GArray) edits = image_part_edits(installation->patch->image, part);
	g_autoptr(GArray) changes = patch_changes_from_file(installation->patch, edits, error);
	if (!changes)
		return false;
	const struct text_change *all = (const struct text_change *)changes->data;
	for (size_t first = 0, last = 0; first < changes->len; first = ++last) {
		while (last + 1 < changes->len && continues_run(&all[last], &all[last + 1]))
			last++;
		if (!write_run(installation->process, &all[first], &all[last], error))
			return false;
	}
	return true;
}

bool patch_write_text(const struct patch *patch, const struct target_process *process,
		      GError **error)
{
	struct installation installation = { patch, process, NULL };
	size_t parts = image_part_count(patch->image);
	size_t helpers = target_takes_any_writer() ? parts / 2 : 0;
	return parallel_try(parts, helpers, write_part, &installation, error);
}

bool patch_reads_clock(const struct patch *patch, uint64_t pc)
{
	return patch->image && image_reads_clock(patch->image, pc);
}

static bool read_memory(void *thread, uint64_t address, void *data, size_t size)
{
	return target_load(thread, address, data, size) == size;
}

static bool write_memory(void *thread, uint64_t address, const void *data, size_t size)
{
	return target_store(thread, address, data, size);
}

static bool set_registers(void *thread, const struct user_regs_struct *registers)
{
	return target_set_registers(thread, registers);
}

enum image_outcome patch_leave(const struct patch *patch, struct target_thread *thread,
			       struct user_regs_struct *registers)
{
	uint64_t pc = registers->rip;
	if (!patch->image ||
	    !range_has(patch->area, area_follow_jump(thread->process, patch->area, pc)))
		return IMAGE_OUTSIDE;
	struct image_thread stopped = { *registers,    thread,	      read_memory,   write_memory,
					set_registers, clock_ticks(), patch->dropped };
	enum image_outcome outcome = image_leave(patch->image, &stopped);
	*registers = stopped.regs;
	return outcome;
}
