#include "calls/live/loads.h"

#include <elf.h>

#include "target/proc.h"

// Whether the file is mapped as a loader does it. Node, for one, maps part of its code again.
static bool is_loaded(const struct module *module, const GArray *maps, const struct mapping *code,
		      uint64_t bias)
{
	const struct module_info *info = module_info(module);
	for (size_t i = 0; i < info->segment_count; i++) {
		const struct module_segment *segment = &info->segments[i];
		const struct mapping *mapping = maps_find(maps, bias + segment->address);
		if (segment->file_size &&
		    (!mapping || mapping->inode != code->inode || mapping->shared))
			return false;
	}
	return true;
}

static void load_clear(void *load)
{
	module_unref(((struct load *)load)->module);
}

static bool open_load(struct engine *engine, pid_t pid, const GArray *maps, struct load *load)
{
	const struct mapping *mapping = load->mapping;
	g_autoptr(GError) error = NULL;
	g_autoptr(module_t) module =
		module_open_mapping(pid, mapping, engine->options->search, &error);
	// Generated code in a file is no ELF, and no loss.
	if (!module && (error_is(error, ERROR_DENIED) || error_is(error, ERROR_DAMAGED)))
		engine_notice(engine, mapping->path, "%s is not traced: %s", mapping->path,
			      error->message);
	if (!module || !module_bias(module, mapping, &load->bias) ||
	    !is_loaded(module, maps, mapping, load->bias))
		return false;
	load->module = g_steal_pointer(&module);
	return true;
}

bool load_is_known(const struct space *space, const struct mapping *mapping)
{
	return space_patch_at(space, mapping->start) || space_patch_at(space, mapping->end - 1);
}

GArray *loads_plan(struct engine *engine, pid_t pid, const GArray *maps, const struct space *space)
{
	GArray *loads = g_array_new(false, false, sizeof(struct load));
	g_array_set_clear_func(loads, load_clear);
	g_autoptr(GArray) arrivals = g_array_new(false, false, sizeof(struct arrival));
	for (size_t i = 0; i < maps->len; i++) {
		struct load load = { .mapping = &g_array_index(maps, struct mapping, i) };
		if (!mapping_is_code(load.mapping) ||
		    (space && load_is_known(space, load.mapping)) ||
		    !open_load(engine, pid, maps, &load))
			continue;
		uint64_t entry = load.bias + module_info(load.module)->entry;
		struct arrival arrival = { load.module, proc_auxv(pid, AT_ENTRY) == entry };
		g_array_append_val(loads, load);
		g_array_append_val(arrivals, arrival);
	}
	catalog_add(engine->catalog, (struct arrival *)arrivals->data, arrivals->len);
	return loads;
}
