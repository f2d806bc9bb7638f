#include "pt/binaries.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "pt/place.h"

#define VDSO "[vdso]"
#define KERNEL "[kernel.kallsyms]"

struct perf_map {
	int32_t pid; // 0 if the file's name does not say.
	char *path;
	struct address_names *names;
};

struct binaries {
	struct module_search search;
	struct module *executable;
	GArray *perf_maps;
	GHashTable *build_ids; // By path.
	GHashTable *saved; // Of json_t, by path.
	char *saved_directory;
	GHashTable *modules; // By path and build id; NULL for one that is missing.
	GTree *complaints; // By name.
	bool same_kernel; // As the one that runs here.
	uint64_t kernel_text;
	bool kallsyms_sought;
	struct address_names *kallsyms;
};

static void perf_map_clear(void *data)
{
	struct perf_map *map = data;
	g_free(map->path);
	address_names_free(map->names);
}

static int compare_names(const void *a, const void *b, void *unused)
{
	return strcmp(a, b);
}

static bool load_perf_maps(struct binaries *binaries, const char *list, GError **error)
{
	g_auto(GStrv) paths = g_strsplit(list, ",", 0);
	for (char **path = paths; *path; path++) {
		g_autofree char *name = g_path_get_basename(*path);
		struct perf_map map = { .names = perf_map_load(*path, error) };
		if (!map.names)
			return false;
		map.path = g_strdup(*path);
		if (g_str_has_prefix(name, "perf-"))
			map.pid = g_ascii_strtoll(name + strlen("perf-"), NULL, 10);
		g_array_append_val(binaries->perf_maps, map);
	}
	return true;
}

struct binaries *binaries_new(const json_t *extra, const struct module_search *search,
			      GError **error)
{
	g_autoptr(binaries_t) binaries = g_new(struct binaries, 1);
	*binaries = (struct binaries){
		.search.debug_dirs = search ? g_strdupv(search->debug_dirs) : NULL,
		.search.symfs = g_strdup(search ? search->symfs : NULL),
		.perf_maps = g_array_new(false, false, sizeof(struct perf_map)),
		.build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
		.saved = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					       (GDestroyNotify)json_decref),
		.modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						 (GDestroyNotify)module_unref),
		.complaints = g_tree_new_full(compare_names, NULL, g_free, g_free),
	};
	g_array_set_clear_func(binaries->perf_maps, perf_map_clear);
	const char *executable = json_string_value(json_object_get(extra, "executable"));
	if (executable) {
		binaries->executable = module_open(executable, &binaries->search, error);
		if (!binaries->executable)
			return NULL;
	}
	const char *maps = json_string_value(json_object_get(extra, "perf-map-file"));
	return !maps || load_perf_maps(binaries, maps, error) ? g_steal_pointer(&binaries) : NULL;
}

void binaries_free(struct binaries *binaries)
{
	if (!binaries)
		return;
	g_strfreev(binaries->search.debug_dirs);
	g_free((char *)binaries->search.symfs);
	module_unref(binaries->executable);
	g_array_unref(binaries->perf_maps);
	g_hash_table_unref(binaries->build_ids);
	g_hash_table_unref(binaries->saved);
	g_free(binaries->saved_directory);
	g_hash_table_unref(binaries->modules);
	g_tree_unref(binaries->complaints);
	address_names_free(binaries->kallsyms);
	g_free(binaries);
}

void binaries_expect(struct binaries *binaries, const char *path, const char *build_id)
{
	g_hash_table_insert(binaries->build_ids, g_strdup(path), g_strdup(build_id));
}

void binaries_expect_saved(struct binaries *binaries, json_t *saved, const char *directory)
{
	g_free(binaries->saved_directory);
	binaries->saved_directory = g_strdup(directory);
	for (size_t i = 0; i < json_array_size(saved); i++) {
		json_t *module = json_array_get(saved, i);
		const char *path = json_string_value(json_object_get(module, "path"));
		if (path)
			g_hash_table_insert(binaries->saved, g_strcompress(path),
					    json_incref(module));
	}
}

void binaries_expect_kernel(struct binaries *binaries, const char *release, uint64_t text_address)
{
	struct utsname here;
	if (release)
		binaries->same_kernel = !uname(&here) && g_str_equal(here.release, release);
	if (text_address)
		binaries->kernel_text = text_address;
}

bool binaries_load_kallsyms(struct binaries *binaries, const char *path, GError **error)
{
	address_names_free(binaries->kallsyms);
	binaries->kallsyms = kallsyms_load(path, error);
	binaries->kallsyms_sought = true;
	return binaries->kallsyms;
}

// perf keeps at most 20 bytes of an id, and its older versions pad a shorter one with zeros.
static bool is_build(const struct module *module, const char *build_id)
{
	const char *own = module_info(module)->build_id ?: "";
	size_t length = MIN(strlen(own), strlen(build_id));
	return length && !strncmp(own, build_id, length) &&
	       !build_id[length + strspn(build_id + length, "0")];
}

static bool is_named_like(struct module *module, const char *path)
{
	const char *slash = strrchr(path, '/');
	return g_str_equal(module_info(module)->name, slash ? slash + 1 : path);
}

bool binaries_check_executable(struct binaries *binaries, GError **error)
{
	struct module *executable = binaries->executable;
	const char *namesake = NULL;
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, binaries->build_ids);
	for (void *path, *id; executable && g_hash_table_iter_next(&iterator, &path, &id);) {
		if (is_build(executable, id))
			return true;
		if (is_named_like(executable, path))
			namesake = id;
	}
	return !namesake ||
	       fail_with(error, ERROR_FAILED,
			 "%s has build id %s, but the program that was recorded has %s; give that "
			 "build to --executable",
			 module_info(executable)->path, module_info(executable)->build_id ?: "none",
			 namesake);
}

void binaries_miss(struct binaries *binaries, const char *name, const char *remedy)
{
	if (!g_tree_lookup(binaries->complaints, name))
		g_tree_insert(binaries->complaints, g_strdup(name), g_strdup(remedy));
}

// Where `perf record` and `perf archive` keep a copy of each file.
static char *perf_cache_path(const char *build_id, const char *name)
{
	const char *cache = g_getenv("PERF_BUILDID_DIR");
	g_autofree char *home = g_build_filename(g_get_home_dir(), ".debug", NULL);
	return g_strdup_printf("%s/.build-id/%.2s/%s/%s", cache ?: home, build_id,
			       build_id + MIN(strlen(build_id), 2), name);
}

// Seeks perf's copy of a file, and then wherever else that build may be. It keeps its own name.
static struct module *open_build(struct binaries *binaries, const char *path, const char *build_id,
				 const char *copy)
{
	g_autofree char *folder = perf_cache_path(build_id, "");
	g_autofree char *escaped = g_strescape(path, NULL);
	g_autoptr(json_t) wanted =
		json_pack("{ss ss ss}", "path", escaped, "build_id", build_id, "copy", copy);
	g_autoptr(module_t) module = module_restore(wanted, folder, &binaries->search, NULL);
	return module && is_build(module, build_id) ? g_steal_pointer(&module) : NULL;
}

static struct module *own_vdso(struct binaries *binaries)
{
	g_autoptr(GArray) maps = maps_read(getpid(), NULL);
	for (size_t i = 0; maps && i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		if (g_str_equal(mapping->path, VDSO))
			return module_open_mapping(getpid(), mapping, &binaries->search, NULL);
	}
	return NULL;
}

static struct module *seek_vdso(struct binaries *binaries, const char *build_id)
{
	g_autoptr(module_t) own = own_vdso(binaries);
	if (own && (build_id ? is_build(own, build_id) : binaries->same_kernel))
		return g_steal_pointer(&own);
	return build_id ? open_build(binaries, VDSO, build_id, "vdso") : NULL;
}

static struct module *seek_file(struct binaries *binaries, const char *path, const char *build_id)
{
	const struct module_search *search = &binaries->search;
	struct module *executable = binaries->executable;
	if (executable &&
	    (build_id ? is_build(executable, build_id) : is_named_like(executable, path)))
		return module_ref(executable);
	g_autofree char *rooted = g_build_filename(search->symfs ?: "/", path, NULL);
	g_autoptr(GError) refusal = NULL;
	g_autoptr(module_t) namesake = module_open(rooted, search, &refusal);
	if (namesake && (!build_id || is_build(namesake, build_id)))
		return g_steal_pointer(&namesake);
	struct module *found = build_id ? open_build(binaries, path, build_id, "elf") : NULL;
	if (found)
		return found;
	if (namesake) {
		g_autofree char *complaint = g_strdup_printf(
			"it has build id %s, but %s was recorded; give that build with --executable "
			"or --symfs",
			module_info(namesake)->build_id ?: "none", build_id);
		binaries_miss(binaries, rooted, complaint);
	} else if (!error_is(refusal, ERROR_GONE)) {
		binaries_miss(binaries, rooted, refusal->message);
	}
	return NULL;
}

struct module *binaries_open(struct binaries *binaries, const char *path, const char *build_id)
{
	build_id = build_id ?: g_hash_table_lookup(binaries->build_ids, path);
	g_autofree char *key = g_strconcat(path, "\n", build_id, NULL);
	void *known;
	if (g_hash_table_lookup_extended(binaries->modules, key, NULL, &known))
		return known;
	int complaints = g_tree_nnodes(binaries->complaints);
	const json_t *saved = g_hash_table_lookup(binaries->saved, path);
	struct module *module = NULL;
	if (saved) {
		module = module_restore(saved, binaries->saved_directory, &binaries->search, NULL);
		build_id = build_id ?: json_string_value(json_object_get(saved, "build_id"));
	}
	if (!module)
		module = g_str_equal(path, VDSO) ? seek_vdso(binaries, build_id) :
						   seek_file(binaries, path, build_id);
	if (!module && complaints == g_tree_nnodes(binaries->complaints))
		binaries_miss(binaries, path, "");
	g_hash_table_insert(binaries->modules, g_steal_pointer(&key), module);
	return module;
}

// The kernel moves at each boot, so a list counts only if a function begins where its text did.
static bool try_kallsyms(struct binaries *binaries, const char *path)
{
	g_autoptr(address_names_t) names = kallsyms_load(path, NULL);
	const struct address_name *first =
		names ? address_names_find(names, binaries->kernel_text) : NULL;
	if (first && first->start == binaries->kernel_text)
		binaries->kallsyms = g_steal_pointer(&names);
	return binaries->kallsyms;
}

static void seek_kallsyms(struct binaries *binaries)
{
	binaries->kallsyms_sought = true;
	const char *symfs = binaries->search.symfs;
	const char *build_id = g_hash_table_lookup(binaries->build_ids, KERNEL);
	g_autofree char *rooted = symfs ? g_build_filename(symfs, "proc/kallsyms", NULL) : NULL;
	g_autofree char *cached = build_id ? perf_cache_path(build_id, "kallsyms") : NULL;
	if (!(rooted && try_kallsyms(binaries, rooted)) &&
	    !(binaries->same_kernel && try_kallsyms(binaries, "/proc/kallsyms")) &&
	    !(cached && try_kallsyms(binaries, cached)))
		binaries_miss(
			binaries, "the kernel's symbols",
			"record with --kcore, or copy /proc/kallsyms into the --symfs folder");
}

const struct address_name *binaries_name_at(struct binaries *binaries, int32_t pid,
					    uint64_t address)
{
	if (address_in_kernel(address)) {
		if (pid && !binaries->kallsyms_sought)
			seek_kallsyms(binaries);
		return binaries->kallsyms ? address_names_find(binaries->kallsyms, address) : NULL;
	}
	for (size_t i = 0; i < binaries->perf_maps->len; i++) {
		const struct perf_map *map =
			&g_array_index(binaries->perf_maps, struct perf_map, i);
		const struct address_name *name = address_names_find(map->names, address);
		if (name && (!pid || !map->pid || map->pid == pid))
			return name;
	}
	return NULL;
}

void binaries_add_source_line(struct binaries *binaries, const char *symbol,
			      struct trace_function *description)
{
	struct module *executable = binaries->executable;
	if (!executable ||
	    (*description->module && !is_named_like(executable, description->module)))
		return;
	const struct module_function *function = module_function_named(executable, symbol);
	if (!function)
		return;
	struct trace_function found;
	module_describe(executable, function, &found);
	description->file = found.file;
	description->line = found.line;
}

void binaries_warn(const struct binaries *binaries, struct trace *trace)
{
	g_autoptr(GString) missing = g_string_new("");
	for (GTreeNode *node = g_tree_node_first(binaries->complaints); node;
	     node = g_tree_node_next(node)) {
		const char *name = g_tree_node_key(node), *complaint = g_tree_node_value(node);
		if (*complaint)
			trace_warn(trace, "cannot use %s: %s", name, complaint);
		else
			g_string_append_printf(missing, "%s%s", missing->len ? ", " : "", name);
	}
	if (missing->len)
		trace_warn(trace, "cannot find %s; show where with --executable or --symfs",
			   missing->str);
	for (size_t i = 0; i < binaries->perf_maps->len; i++) {
		const struct perf_map *map =
			&g_array_index(binaries->perf_maps, struct perf_map, i);
		g_autofree char *complaint = perf_map_complaint(map->names, map->path);
		if (complaint)
			trace_warn(trace, "%s", complaint);
	}
}
