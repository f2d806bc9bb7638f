#include "calls/live/altered.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/parallel.h"
#include "calls/live/pool.h"

#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_OF_FILE (UINT64_C(1) << 61)

enum {
	SLICE_BYTES = 64 << 10,
	SLICES_A_HELPER = 16,
};

struct code_comparison {
	const struct patch *patch;
	const struct target_process *process;
	const struct module_segment *segment;
	int pagemap; // Or -1.
	GMutex lock; // Of the rest.
	uint8_t *selection;
	size_t count;
	bool differs;
};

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

// Whether the kernel says that nothing has been written to any page of a slice.
static bool is_untouched(int pagemap, uint64_t address, size_t size)
{
	uint64_t entries[SLICE_BYTES / PAGE_BYTES + 1], first = address / PAGE_BYTES;
	size_t count = (address + size - 1) / PAGE_BYTES + 1 - first;
	if (pagemap < 0 ||
	    pread(pagemap, entries, count * sizeof(*entries), (off_t)(first * sizeof(*entries))) !=
		    (ssize_t)(count * sizeof(*entries)))
		return false;
	for (size_t i = 0; i < count; i++)
		if (entries[i] & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED) &&
		    !(entries[i] & PAGE_IS_OF_FILE))
			return false;
	return true;
}

static void compare_slice(void *context, size_t index)
{
	struct code_comparison *comparison = context;
	const struct patch *patch = comparison->patch;
	const struct module_segment *segment = comparison->segment;
	size_t at = index * SLICE_BYTES, wanted = MIN(SLICE_BYTES, segment->file_size - at);
	uint64_t address = segment->address + at;
	if (is_untouched(comparison->pagemap, patch->bias + address, wanted))
		return;
	const uint8_t *file = module_info(patch->unit->module)->image + segment->offset + at;
	uint8_t found[SLICE_BYTES];
	size_t size = target_read(comparison->process, patch->bias + address, found, wanted);
	if (size == wanted && memcmp(found, file, size) == 0)
		return;
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&comparison->lock);
	comparison->differs = true;
	for (size_t i = 0; i < size; i++)
		if (found[i] != file[i])
			comparison->count +=
				deselect(patch->unit, address + i, comparison->selection);
}

bool altered_deselect(const struct patch *patch, const struct target_process *process,
		      bool just_loaded, uint8_t *selection, size_t *count)
{
	const struct module_info *info = module_info(patch->unit->module);
	g_autofree char *path = g_strdup_printf("/proc/%d/pagemap", target_proc_id(process));
	g_auto(scoped_fd) pagemap = just_loaded ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	struct code_comparison comparison = { patch, process, .pagemap = pagemap,
					      .selection = selection };
	g_mutex_init(&comparison.lock);
	for (size_t i = 0; i < info->segment_count; i++) {
		comparison.segment = &info->segments[i];
		size_t slices = (comparison.segment->file_size + SLICE_BYTES - 1) / SLICE_BYTES;
		if (comparison.segment->flags & PF_X)
			parallel_run(slices, pagemap < 0 ? slices / SLICES_A_HELPER : 0,
				     compare_slice, &comparison);
	}
	g_mutex_clear(&comparison.lock);
	*count = comparison.count;
	return !comparison.differs;
}
