#include "symbols/debug_file.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <fcntl.h>
#include <zlib.h>

#include "base/io.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

// What a candidate must be.
struct wanted_file {
	const char *build_id;
	const char *link; // A file name, or NULL.
	uint32_t checksum; // Of the linked file; decides when there is no build id.
	const char *path; // Of the module.
};

char *debuginfod_fetch(const char *build_id, bool executable)
{
	const char *servers = g_getenv(DEBUGINFOD_URLS_ENV_VAR);
	if (!build_id || !servers || !*servers)
		return NULL;
	// Loaded on demand, as it brings in an HTTP and TLS stack that would slow every start.
	void *library = dlopen("libdebuginfod.so.1", RTLD_LAZY | RTLD_NODELETE);
	if (!library)
		return NULL;
	typeof(debuginfod_begin) *begin = dlsym(library, "debuginfod_begin");
	typeof(debuginfod_end) *end = dlsym(library, "debuginfod_end");
	typeof(debuginfod_find_debuginfo) *find = dlsym(
		library, executable ? "debuginfod_find_executable" : "debuginfod_find_debuginfo");
	debuginfod_client *client = begin && end && find ? begin() : NULL;
	char *path = NULL;
	if (client) {
		int fd = find(client, (const unsigned char *)build_id, 0, &path);
		fd_close(&fd);
		end(client);
	}
	dlclose(library);
	return path;
}

static bool has_symbols(const struct elf_file *file)
{
	return elf_file_symbols(file, SHT_SYMTAB).entries.size;
}

static bool has_dwarf(const struct elf_file *file)
{
	return elf_file_section(file, ".debug_info") || elf_file_section(file, ".zdebug_info");
}

static struct elf_file *try_path(const struct wanted_file *wanted, const char *path)
{
	g_auto(scoped_fd) fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	g_autoptr(elf_file_t) file = fd >= 0 ? elf_file_read(fd, path, false, NULL) : NULL;
	if (!file ||
	    !(has_symbols(file) || has_dwarf(file) || elf_file_section(file, ".debug_str")))
		return NULL;
	bool matches = wanted->build_id ? g_strcmp0(wanted->build_id, file->build_id) == 0 :
					  crc32_z(0, file->image, file->size) == wanted->checksum;
	return matches ? g_steal_pointer(&file) : NULL;
}

#define add_place(places, ...) g_ptr_array_add(places, g_build_filename(__VA_ARGS__, NULL))

static void add_debug_folder(GPtrArray *places, const struct wanted_file *wanted,
			     const char *folder)
{
	g_autofree char *directory = g_path_get_dirname(wanted->path);
	g_autofree char *name = g_path_get_basename(wanted->path);
	g_autofree char *debug_name = g_strconcat(name, ".debug", NULL);
	if (wanted->build_id) {
		g_autofree char *flat = g_strconcat(wanted->build_id, ".debug", NULL);
		g_autofree char *head = g_strndup(flat, 2);
		add_place(places, folder, ".build-id", head, flat + 2);
		add_place(places, folder, flat);
	}
	const char *names[] = { wanted->link, debug_name, name };
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		if (!names[i])
			continue;
		add_place(places, folder, directory, names[i]);
		add_place(places, folder, names[i]);
	}
}

static void add_root(GPtrArray *places, const struct wanted_file *wanted, const char *root)
{
	g_autofree char *directory = g_path_get_dirname(wanted->path);
	if (wanted->link) {
		add_place(places, root, directory, wanted->link);
		add_place(places, root, directory, ".debug", wanted->link);
	}
	g_autofree char *folder = g_build_filename(root, SYSTEM_FOLDER, NULL);
	add_debug_folder(places, wanted, folder);
}

static GPtrArray *list_places(struct module *module, const struct wanted_file *wanted)
{
	GPtrArray *places = g_ptr_array_new_with_free_func(g_free);
	lock_for_scope(&module->lock);
	g_autofree char *root = module->root_fd >= 0 ?
					g_strdup_printf("/proc/self/fd/%d", module->root_fd) :
					g_strdup(module->symfs);
	add_root(places, wanted, root ? root : "/");
	for (char **folder = module->debug_dirs; folder && *folder; folder++)
		add_debug_folder(places, wanted, *folder);
	if (root)
		add_root(places, wanted, "/");
	return places;
}

static struct elf_file *find_file(struct module *module, const struct wanted_file *wanted)
{
	g_autoptr(GPtrArray) places = list_places(module, wanted);
	for (size_t i = 0; i < places->len; i++) {
		struct elf_file *file = try_path(wanted, places->pdata[i]);
		if (file)
			return file;
	}
	g_autofree char *fetched = debuginfod_fetch(wanted->build_id, false);
	return try_path(wanted, fetched);
}

static void *debug_file_load(struct module *module)
{
	if (has_symbols(module->file) && has_dwarf(module->file))
		return NULL;
	struct wanted_file wanted = { .build_id = module->info.build_id,
				      .path = module->info.path };
	const struct elf_section *section = elf_file_section(module->file, ".gnu_debuglink");
	if (section && section->data) {
		struct cursor link = cursor_over(section->data, section->size, section->name);
		const char *name = cursor_string(&link);
		cursor_seek(&link, (link.at + 3) / 4 * 4);
		wanted.checksum = cursor_u32(&link);
		wanted.link = link.overrun ? NULL : name;
	}
	return wanted.build_id || wanted.link ? find_file(module, &wanted) : NULL;
}

struct elf_file *module_debug_file(struct module *module)
{
	return module_lazy(module, &module->debug_file, debug_file_load,
			   (GDestroyNotify)elf_file_free);
}

struct elf_file *debug_file_open_shared(struct module *module, const char *path,
					const char *build_id)
{
	g_autofree char *directory = g_path_get_dirname(module->info.path);
	g_autofree char *whole =
		g_canonicalize_filename(path, g_path_is_absolute(directory) ? directory : NULL);
	g_autofree char *name = g_path_get_basename(path);
	return find_file(
		module, &(struct wanted_file){ .build_id = build_id, .link = name, .path = whole });
}
