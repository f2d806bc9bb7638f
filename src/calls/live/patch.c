#include "calls/live/patch.h"

#include <string.h>

#include "base/clock.h"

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
		.lossless = lossless,
		.loader_probe = true,
	};
}

size_t patch_code_bound(const struct patch *patch, bool lossless)
{
	struct image_options options = options_of(patch, lossless);
	return patch->unit->plan ? image_size_bound(patch->unit->plan, &options) : 0;
}

// Deselects the function that holds, or last comes before, the address.
static size_t deselect(const struct unit *unit, uint64_t address, uint8_t *selection)
{
	const struct module_function *function = NULL;
	for (uint64_t back = 0; !function && back < 64; back++)
		function = module_function_at(unit->module, address - back);
	if (!function)
		return 0;
	size_t index = plan_function(unit->plan, function - unit->functions).owner;
	bool was_selected = selection[index];
	selection[index] = 0;
	return was_selected;
}

// A debugger, a uprobe or the program itself may have changed the code.
static size_t deselect_altered(const struct patch *patch, const struct target_process *process,
			       uint8_t *selection)
{
	const struct module_info *info = module_info(patch->unit->module);
	size_t altered = 0;
	uint8_t found[1 << 16];
	for (size_t i = 0; i < info->segment_count; i++) {
		const struct module_segment *segment = &info->segments[i];
		for (size_t at = 0; segment->flags & PF_X && at < segment->file_size;
		     at += sizeof(found)) {
			uint64_t address = segment->address + at;
			const uint8_t *file = info->image + segment->offset + at;
			size_t size = target_read(process, patch->bias + address, found,
						  MIN(sizeof(found), segment->file_size - at));
			if (memcmp(found, file, size) == 0)
				continue;
			for (size_t j = 0; j < size; j++)
				if (found[j] != file[j])
					altered += deselect(patch->unit, address + j, selection);
		}
	}
	return altered;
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

GArray *patch_prepare(struct patch *patch, const struct target_process *process, bool lossless,
		      GArray **edits, size_t *altered, GError **error)
{
	const struct unit *unit = patch->unit;
	g_autofree uint8_t *selection = g_memdup2(unit->selection, unit->function_count + 1);
	*altered = deselect_altered(patch, process, selection);
	struct image_options options = options_of(patch, lossless);
	options.selection = selection;
	struct image *image = image_new(unit->plan, &options, area_code(patch->area), error);
	if (!image)
		return NULL;
	patch->owner = g_rc_box_new(struct shared_image);
	patch->image = patch->owner->image = image;

	*edits = image_edits(image);
	g_autoptr(GArray) changes = patch_changes_of(*edits);
	for (size_t i = 0; i < changes->len; i++) {
		struct text_change *change = &g_array_index(changes, struct text_change, i);
		size_t available;
		change->before =
			module_bytes(unit->module, change->address - patch->bias, &available);
		if (!change->before || available < change->length) {
			g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED,
				    "its code lies outside the file");
			return NULL;
		}
	}
	return area_write(process, patch->area, image, changes, error) ? g_steal_pointer(&changes) :
									 NULL;
}

bool patch_reads_clock(const struct patch *patch, uint64_t pc)
{
	static const uint8_t rdtsc[] = { 0x0f, 0x31 };
	size_t size = 0;
	const uint8_t *code = patch->image ? image_code(patch->image, &size) : NULL;
	uint64_t offset = pc - area_code(patch->area);
	return offset < size && size - offset >= sizeof(rdtsc) &&
	       memcmp(code + offset, rdtsc, sizeof(rdtsc)) == 0;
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
