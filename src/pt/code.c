#include "pt/code.h"

#include <inttypes.h>
#include <string.h>

#include "symbols/cfi.h"

struct opened {
	struct module *module;
	uint64_t bias;
	GHashTable *places; // By entry.
};

struct pt_code {
	GMutex lock;
	struct binaries *binaries;
	GHashTable *opened; // By region.
	GStringChunk *names;
};

static void place_free(void *data)
{
	struct place *place = data;
	g_clear_pointer(&place->landings, g_array_unref);
	g_free(place);
}

static void opened_free(void *data)
{
	struct opened *opened = data;
	g_hash_table_unref(opened->places);
	g_free(opened);
}

struct pt_code *code_new(struct binaries *binaries)
{
	struct pt_code *code = g_new0(struct pt_code, 1);
	g_mutex_init(&code->lock);
	code->binaries = binaries;
	code->opened = g_hash_table_new_full(NULL, NULL, NULL, opened_free);
	code->names = g_string_chunk_new(4096);
	return code;
}

void code_free(struct pt_code *code)
{
	if (!code)
		return;
	g_mutex_clear(&code->lock);
	g_hash_table_unref(code->opened);
	g_string_chunk_free(code->names);
	g_free(code);
}

static bool maps_file(const struct region *region)
{
	const char *path = region->path;
	if (region->pid == KERNEL_PID || g_str_has_prefix(path, "//") ||
	    g_str_has_prefix(path, "/memfd:") || g_str_has_prefix(path, "/dev/zero") ||
	    g_str_has_prefix(path, "/anon_hugepage"))
		return false;
	return *path == '/' || g_str_equal(path, "[vdso]");
}

static struct opened *open_region(struct pt_code *code, const struct region *region)
{
	struct opened *opened = g_hash_table_lookup(code->opened, region);
	if (opened)
		return opened;
	opened = g_new0(struct opened, 1);
	opened->places = g_hash_table_new_full(NULL, NULL, NULL, place_free);
	g_hash_table_insert(code->opened, (void *)region, opened);
	if (!maps_file(region))
		return opened;
	struct module *module = binaries_open(code->binaries, region->path, region->build_id);
	struct mapping mapping = { .start = region->start,
				   .end = region->end,
				   .offset = region->offset };
	if (module && module_bias(module, &mapping, &opened->bias))
		opened->module = module;
	else if (module)
		binaries_miss(code->binaries, region->path, "it does not fit the recorded mapping");
	return opened;
}

struct module *code_module(struct pt_code *code, const struct region *region, uint64_t *bias)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&code->lock);
	const struct opened *opened = open_region(code, region);
	*bias = opened->bias;
	return opened->module;
}

// Returns the place that begins at `entry`. A new one has no name yet.
static struct place *need_place(struct opened *opened, uint64_t entry)
{
	struct place *place = g_hash_table_lookup(opened->places, GSIZE_TO_POINTER(entry));
	if (!place) {
		place = g_new(struct place, 1);
		*place = (struct place){ .entry = entry, .callee = NO_CALLEE };
		g_hash_table_insert(opened->places, GSIZE_TO_POINTER(entry), place);
	}
	return place;
}

// A piece that begins with something on the stack besides a return address is never called.
static bool begins_in_frame(struct module *module, const struct module_function *function)
{
	struct cfi_row row;
	return cfi_row_at(module, function->address, &row) && row.cfa.kind == CFI_REGISTER &&
	       (row.cfa.base != DWARF_RSP || row.cfa.offset != sizeof(uint64_t));
}

static GArray *landings_of(const struct opened *opened, const struct module_function *function)
{
	GArray *landings = g_array_new(false, false, sizeof(struct landing));
	module_landings(opened->module, function, landings);
	for (size_t i = 0; i < landings->len; i++) {
		struct landing *landing = &g_array_index(landings, struct landing, i);
		landing->start += opened->bias;
		landing->end += opened->bias;
		landing->pad += opened->bias;
	}
	return landings;
}

static void describe_function(const struct opened *opened, const struct module_function *function,
			      struct place *place)
{
	struct module *module = opened->module;
	const struct module_function *owner = function;
	if (function->flags & FUNCTION_PLT) {
		place->role = ROLE_STUB;
	} else if (function->flags & FUNCTION_COLD) {
		g_autofree char *parent = place_parent_name(function->symbol);
		owner = (parent ? module_function_named(module, parent) : NULL) ?: function;
		place->role = ROLE_PART;
	} else if (function->symbol) {
		place->role = place_role_of(function->symbol);
	} else if (begins_in_frame(module, function)) {
		place->role = ROLE_PART;
	}
	place->module = module;
	place->function = owner;
	place->description = (struct trace_function){ module_function_name(module, owner), "",
						      module_info(module)->name, "", 0 };
	place->landings = function->lsda ? landings_of(opened, function) : NULL;
}

static bool file_span(struct opened *opened, uint64_t address, struct code_span *span)
{
	struct module *module = opened->module;
	uint64_t linked = address - opened->bias;
	span->bytes = module_bytes(module, linked, &span->size);
	if (!span->bytes)
		return false;
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	const struct module_function *function = module_function_at(module, linked);
	size_t next = 0;
	for (size_t end = count; next < end;) {
		size_t middle = next + (end - next) / 2;
		if (functions[middle].address <= linked)
			next = middle + 1;
		else
			end = middle;
	}
	span->own_size = next < count ? functions[next].address - linked : span->size;
	span->place = need_place(opened, function ? function->address + opened->bias : address);
	if (span->place->description.name)
		return true;
	if (function) {
		describe_function(opened, function, span->place);
	} else {
		struct trace_function frames[MODULE_MAX_INLINED];
		module_describe_address(module, linked, frames);
		span->place->description = frames[0];
		span->place->role = ROLE_NAMELESS;
	}
	return true;
}

static void image_span(struct pt_code *code, const struct region *region, struct opened *opened,
		       uint64_t address, struct code_span *span)
{
	const struct address_name *name = binaries_name_at(code->binaries, region->pid, address);
	span->bytes = region->image + (address - region->start);
	span->size = region->end - address;
	span->own_size = name ? name->end - address : span->size;
	struct place *place = span->place = need_place(opened, name ? name->start : address);
	if (place->description.name)
		return;
	g_autofree char *parent = name ? place_parent_name(name->name) : NULL;
	g_autofree char *number = g_strdup_printf("0x%" PRIx64, address);
	place->role = parent ? ROLE_PART : name ? place_role_of(name->name) : ROLE_NAMELESS;
	place->description =
		(struct trace_function){ g_string_chunk_insert(code->names, parent ?:
										    name ?
										    name->name :
										    number),
					 "", name ? name->module : region->path, "", 0 };
}

bool code_at(struct pt_code *code, const struct region *region, uint64_t address,
	     struct code_span *span)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&code->lock);
	struct opened *opened = region ? open_region(code, region) : NULL;
	if (region && region->image) {
		image_span(code, region, opened, address, span);
		return true;
	}
	if (address_in_kernel(address))
		binaries_miss(code->binaries, "the kernel's code", "record with --kcore");
	else if (region && !maps_file(region))
		binaries_miss(code->binaries, "generated code",
			      "no file holds it; `perf inject --jit` can make one");
	return opened && opened->module && file_span(opened, address, span);
}
