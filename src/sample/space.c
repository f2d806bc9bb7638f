#include "sample/space.h"

#include <sys/mman.h>

#include "symbols/address_table.h"

// A mapped file, shared by the pieces of its mapping and by forked processes.
struct mapped_file {
	struct mapping mapping;
	struct location location; // Without a place until it is opened.
};

struct region {
	uint64_t start, end;
	struct mapped_file *file; // NULL for generated code.
};

struct sample_space {
	struct sample_frames *frames;
	const struct module_search *search;
	pid_t pid;
	pid_t live_tid; // /proc shows nothing under the pid once the main thread has ended.
	GArray *regions;
	struct location generated;
};

static void mapped_file_clear(void *file)
{
	g_free(((struct mapped_file *)file)->mapping.path);
}

static void region_clear(void *data)
{
	struct region *region = data;
	if (region->file)
		g_rc_box_release_full(region->file, mapped_file_clear);
}

static struct region region_copy(struct region region)
{
	if (region.file)
		g_rc_box_acquire(region.file);
	return region;
}

static GArray *regions_new(void)
{
	GArray *regions = g_array_new(false, false, sizeof(struct region));
	g_array_set_clear_func(regions, region_clear);
	return regions;
}

static struct region *region_at(const GArray *regions, uint64_t address)
{
	size_t rank = address_table_rank(regions, address);
	struct region *region = rank ? &g_array_index(regions, struct region, rank - 1) : NULL;
	return region && address < region->end ? region : NULL;
}

struct sample_space *space_new(struct sample_frames *frames, const struct module_search *search,
			       pid_t pid, const struct sample_space *parent)
{
	struct sample_space *space = g_new(struct sample_space, 1);
	*space = (struct sample_space){ .frames = frames,
					.search = search,
					.pid = pid,
					.live_tid = pid,
					.regions = regions_new() };
	for (size_t i = 0; parent && i < parent->regions->len; i++) {
		struct region copy = region_copy(g_array_index(parent->regions, struct region, i));
		g_array_append_val(space->regions, copy);
	}
	return space;
}

void space_free(struct sample_space *space)
{
	if (!space)
		return;
	g_array_unref(space->regions);
	g_free(space);
}

void space_clear(struct sample_space *space)
{
	g_array_set_size(space->regions, 0);
	space->live_tid = space->pid;
}

// Keeps the file of the region that was there in `known`, if that is the same.
static struct region region_of(const struct mapping *mapping, const GArray *known)
{
	struct region region = { mapping->start, mapping->end, NULL };
	if (!mapping_is_code(mapping))
		return region;
	const struct region *old = region_at(known, mapping->start);
	const struct mapping *was = old && old->file ? &old->file->mapping : NULL;
	if (was && was->inode == mapping->inode && was->device == mapping->device &&
	    was->start - was->offset == mapping->start - mapping->offset &&
	    strcmp(was->path, mapping->path) == 0) {
		region.file = g_rc_box_acquire(old->file);
	} else {
		region.file = g_rc_box_new0(struct mapped_file);
		region.file->mapping = *mapping;
		region.file->mapping.path = g_strdup(mapping->path);
	}
	return region;
}

// Makes a region end at the address, if one goes across it. Returns the index of the next.
static size_t split_at(GArray *regions, uint64_t address)
{
	struct region *across = region_at(regions, address);
	if (across && across->start < address) {
		struct region rest = region_copy(*across);
		across->end = rest.start = address;
		g_array_insert_val(regions, address_table_rank(regions, address), rest);
	}
	return address_table_rank(regions, address) - (across != NULL);
}

void space_map(struct sample_space *space, const struct mapping *mapping)
{
	if (mapping->end <= mapping->start)
		return;
	struct region region = region_of(mapping, space->regions);
	size_t first = split_at(space->regions, region.start);
	size_t end = split_at(space->regions, region.end);
	g_array_remove_range(space->regions, first, end - first);
	g_array_insert_val(space->regions, first, region);
}

bool space_reload(struct sample_space *space, pid_t tid)
{
	g_autoptr(GArray) maps = maps_read(tid, NULL);
	if (!maps || !maps->len)
		return false;
	space->live_tid = tid;
	g_autoptr(GArray) known = space->regions;
	space->regions = regions_new();
	for (size_t i = 0; i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		if (mapping->protection & PROT_EXEC) {
			struct region region = region_of(mapping, known);
			g_array_append_val(space->regions, region);
		}
	}
	return true;
}

static void mapped_file_open(struct sample_space *space, struct mapped_file *file)
{
	const struct mapping *mapping = &file->mapping;
	struct location *location = &file->location;
	g_autoptr(GError) error = NULL;
	g_autoptr(module_t) module =
		module_open_mapping(space->live_tid, mapping, space->search, &error);
	if (module && module_bias(module, mapping, &location->bias)) {
		location->place = frames_module(space->frames, module);
		location->module = module;
		return;
	}
	location->bias = mapping->start - mapping->offset;
	location->place = frames_unreadable(space->frames, mapping->path,
					    error ? error->message : mapping->path);
}

const struct location *space_find(struct sample_space *space, uint64_t address)
{
	const struct region *region = region_at(space->regions, address);
	if (!region)
		return NULL;
	if (!region->file) {
		if (!space->generated.place)
			space->generated.place = frames_generated(space->frames, space->pid);
		return &space->generated;
	}
	if (!region->file->location.place)
		mapped_file_open(space, region->file);
	return &region->file->location;
}
