// Finds the file behind a path, a mapping or a saved description, and shares what is open.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "symbols/debug_file.h"
#include "symbols/loaded_image.h"
#include "symbols/module_private.h"

// Modules that nobody uses stay for a while: the next process will want the same libc.
enum {
	MOST_IDLE = 32
};

static GMutex cache_lock;
static GQueue cache = G_QUEUE_INIT; // The most recently opened first.

struct identity {
	dev_t device;
	uint64_t inode, mtime_ns, size;
};

static struct identity identity_of(const struct stat *status)
{
	return (struct identity){ status->st_dev, status->st_ino,
				  status->st_mtim.tv_sec * NS_PER_S + status->st_mtim.tv_nsec,
				  status->st_size };
}

static bool module_has_identity(const struct module *module, struct identity identity)
{
	const struct module_info *info = &module->info;
	return info->inode == identity.inode && info->device == identity.device &&
	       info->mtime_ns == identity.mtime_ns && info->image_size == identity.size;
}

// These two need the lock.
static struct module *cache_find(struct identity identity)
{
	for (GList *link = cache.head; link; link = link->next) {
		struct module *module = link->data;
		if (module_has_identity(module, identity)) {
			g_queue_unlink(&cache, link);
			g_queue_push_head_link(&cache, link);
			module->references++;
			return module;
		}
	}
	return NULL;
}

static struct module *cache_add(struct elf_file *file, const char *path, struct identity identity)
{
	size_t idle = 0;
	for (GList *link = cache.head, *next; link; link = next) {
		next = link->next;
		struct module *old = link->data;
		if (!old->references && ++idle > MOST_IDLE) {
			g_queue_delete_link(&cache, link);
			module_free(old);
		}
	}
	struct module *module = module_new(file, path);
	module->info.device = identity.device;
	module->info.inode = identity.inode;
	module->info.mtime_ns = identity.mtime_ns;
	g_queue_push_head(&cache, module);
	return module;
}

struct module *module_ref(struct module *module)
{
	lock_for_scope(&cache_lock);
	module->references++;
	return module;
}

void module_unref(struct module *module)
{
	if (!module)
		return;
	lock_for_scope(&cache_lock);
	module->references--;
}

static int open_file(const char *path)
{
	return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // A named pipe must not block.
}

static void add_file_name(struct module *module, const char *path)
{
	g_autofree char *name = g_path_get_basename(path);
	module_add_alias(module, name);
}

static struct module *module_from_fd(int fd, const char *path, const struct module_search *search,
				     GError **error)
{
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0) {
		error_set_errno(error, "cannot open %s", path);
		return NULL;
	}
	lock_for_scope(&cache_lock);
	struct module *module = cache_find(identity_of(&status));
	if (!module) {
		struct elf_file *file = elf_file_read(fd, path, true, error);
		if (!file)
			return NULL;
		module = cache_add(file, path, identity_of(&status));
	}
	add_file_name(module, path);
	module_set_search(module, search);
	return module;
}

struct module *module_open(const char *path, const struct module_search *search, GError **error)
{
	g_autofree char *real = realpath(path, NULL);
	g_auto(scoped_fd) fd = open_file(path);
	struct module *module = module_from_fd(fd, real ? real : path, search, error);
	if (module)
		add_file_name(module, path);
	return module;
}

// `by_name`: the file was found under the mapping's own name.
static bool file_backs_mapping(int fd, const struct mapping *mapping, bool by_name)
{
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return false;
	// For a file of an overlay, perf events name a device that neither stat() nor the map
	// shows, in kernels between 3efdc78fdc21 and fa4f4bae893f.
	if (status.st_ino == mapping->inode && (by_name || status.st_dev == mapping->device))
		return true;
	// Overlay and btrfs give stat() other numbers than the map, so see how the file shows
	// there.
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	if (page == MAP_FAILED)
		return false;
	g_autoptr(GArray) maps = maps_read(getpid(), NULL);
	const struct mapping *own = maps ? maps_find(maps, (uintptr_t)page) : NULL;
	munmap(page, 1);
	return own && own->inode == mapping->inode && own->device == mapping->device;
}

static int open_mapped_file(pid_t pid, const struct mapping *mapping)
{
	g_auto(GStrv) places = g_new0(char *, 5);
	places[0] = g_strdup_printf("/proc/%d/root%s", pid, mapping->path);
	places[1] = g_strdup(mapping->path); // After a chroot, or once the process has gone.
	places[2] = g_strdup_printf("/proc/%d/exe", pid);
	places[3] = g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, mapping->start,
				    mapping->end);
	for (char **place = places; *place; place++) {
		struct stat status;
		if (stat(*place, &status) < 0 || !S_ISREG(status.st_mode))
			continue;
		int fd = open_file(*place);
		if (file_backs_mapping(fd, mapping, place < places + 2 && !mapping->deleted))
			return fd;
		fd_close(&fd);
	}
	return -1;
}

static void remember_root(struct module *module, pid_t pid)
{
	g_autofree char *root = g_strdup_printf("/proc/%d/root", pid);
	g_autofree char *mounts = g_strdup_printf("/proc/%d/ns/mnt", pid);
	struct stat theirs, ours, their_mounts, our_mounts;
	if (stat(root, &theirs) < 0 || stat("/", &ours) < 0 || stat(mounts, &their_mounts) < 0 ||
	    stat("/proc/self/ns/mnt", &our_mounts) < 0)
		return;
	if (theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino &&
	    their_mounts.st_ino == our_mounts.st_ino)
		return;
	lock_for_scope(&module->lock);
	if (module->root_fd < 0)
		module->root_fd = open(root, O_PATH | O_CLOEXEC);
}

static struct module *module_from_memory(pid_t pid, const struct mapping *mapping,
					 const struct module_search *search, GError **error)
{
	bool is_vdso = !mapping->inode;
	g_autoptr(elf_file_t) file =
		is_vdso ? loaded_vdso(mapping, error) : loaded_image(pid, mapping, error);
	if (!file)
		return NULL;
	// Such an image holds its process's data, so another process must not be given it.
	struct identity identity = { mapping->device, mapping->inode, is_vdso ? 0 : mapping->start,
				     file->size };
	lock_for_scope(&cache_lock);
	struct module *module = cache_find(identity);
	if (!module)
		module = cache_add(g_steal_pointer(&file), mapping->path, identity);
	module_set_search(module, search);
	return module;
}

struct module *module_open_mapping(pid_t pid, const struct mapping *mapping,
				   const struct module_search *search, GError **error)
{
	g_auto(scoped_fd) fd = mapping->inode ? open_mapped_file(pid, mapping) : -1;
	struct module *module = fd >= 0 ? module_from_fd(fd, mapping->path, search, error) :
					  module_from_memory(pid, mapping, search, error);
	if (module && mapping->inode)
		remember_root(module, pid);
	return module;
}

struct module *module_open_program(pid_t pid, const struct module_search *search, GError **error)
{
	g_autofree char *link = g_strdup_printf("/proc/%d/exe", pid);
	g_autofree char *shown = g_file_read_link(link, NULL);
	g_auto(scoped_fd) fd = open_file(link);
	if (fd < 0 || !shown) {
		error_set_errno(error, "cannot open the program of process %d", pid);
		return NULL;
	}
	struct mapping named;
	mapping_set_path(&named, shown);
	g_autofree char *path = named.path;
	struct module *module = module_from_fd(fd, path, search, error);
	if (!module)
		return NULL;
	remember_root(module, pid);
	// Servers write a title over argv[0]: "redis-server *:6379", "nginx: worker process".
	g_autofree char *argument = file_text("/proc/%d/cmdline", pid);
	if (argument && *argument) {
		add_file_name(module, argument);
		argument[strcspn(argument, " :")] = '\0';
		add_file_name(module, argument);
	}
	return module;
}

// Saving and restoring. Paths may hold any bytes, and JSON may not, so they are escaped.

static json_t *path_to_json(const char *path)
{
	g_autofree char *escaped = g_strescape(path, NULL);
	return json_string(escaped);
}

static bool write_once(const char *directory, const char *name, const struct elf_file *file,
		       GError **error)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	g_auto(scoped_fd) fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return errno == EEXIST || fail_errno(error, "cannot write %s", path);
	if (fd_write(fd, file->image, file->size, path, error))
		return true;
	unlink(path);
	return false;
}

json_t *module_save(struct module *module, const char *directory, GError **error)
{
	const struct module_info *info = &module->info;
	g_autoptr(json_t) saved =
		json_pack("{s:o, s:s*, s:I, s:I}", "path", path_to_json(info->path), "build_id",
			  info->build_id, "size", (json_int_t)info->image_size, "mtime_ns",
			  (json_int_t)info->mtime_ns);
	struct stat status;
	if (stat(info->path, &status) < 0 || !module_has_identity(module, identity_of(&status))) {
		g_autofree char *copy =
			g_strdup_printf("module-%jx-%" PRIx64 "-%" PRIx64, (uintmax_t)info->device,
					info->inode, info->mtime_ns);
		if (!write_once(directory, copy, module->file, error))
			return NULL;
		json_object_set_new(saved, "copy", json_string(copy));
	}
	// A debug file in a container is out of reach later, too.
	struct elf_file *debug = module->root_fd >= 0 ? module_debug_file(module) : NULL;
	g_autofree char *debug_name = g_strconcat(info->build_id, ".debug", NULL);
	if (debug && debug_name && !write_once(directory, debug_name, debug, error))
		return NULL;
	return g_steal_pointer(&saved);
}

static bool is_saved_build(int fd, const json_t *saved)
{
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return false;
	struct identity identity = identity_of(&status);
	if (identity.size == (uint64_t)json_integer_value(json_object_get(saved, "size")) &&
	    identity.mtime_ns == (uint64_t)json_integer_value(json_object_get(saved, "mtime_ns")))
		return true;
	const char *build_id = json_string_value(json_object_get(saved, "build_id"));
	g_autoptr(elf_file_t) file = build_id ? elf_file_read(fd, "", true, NULL) : NULL;
	return file && g_strcmp0(file->build_id, build_id) == 0 && lseek(fd, 0, SEEK_SET) == 0;
}

static int open_saved_file(const json_t *saved, const char *path, const char *directory,
			   const struct module_search *search)
{
	const char *copy = json_string_value(json_object_get(saved, "copy"));
	if (copy && !strchr(copy, '/')) {
		g_autofree char *place = g_build_filename(directory, copy, NULL);
		int fd = open_file(place);
		if (fd >= 0)
			return fd;
	}
	g_autofree char *name = g_path_get_basename(path);
	g_autoptr(GPtrArray) places = g_ptr_array_new_with_free_func(g_free);
	if (search->symfs)
		g_ptr_array_add(places, g_build_filename(search->symfs, path, NULL));
	g_ptr_array_add(places, g_strdup(path));
	for (char **folder = search->debug_dirs; folder && *folder; folder++) {
		g_ptr_array_add(places, g_build_filename(*folder, path, NULL));
		g_ptr_array_add(places, g_build_filename(*folder, name, NULL));
	}
	for (size_t i = 0; i < places->len; i++) {
		int fd = open_file(places->pdata[i]);
		if (is_saved_build(fd, saved))
			return fd;
		fd_close(&fd);
	}
	g_autofree char *fetched =
		debuginfod_fetch(json_string_value(json_object_get(saved, "build_id")), true);
	return fetched ? open_file(fetched) : -1;
}

struct module *module_restore(const json_t *saved, const char *directory,
			      const struct module_search *search, GError **error)
{
	const char *escaped = json_string_value(json_object_get(saved, "path"));
	if (!escaped) {
		g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED,
			    "the recording lists a module without a path");
		return NULL;
	}
	g_autofree char *path = g_strcompress(escaped);
	g_autoptr(GStrvBuilder) folders = g_strv_builder_new();
	g_strv_builder_add(folders, directory);
	if (search && search->debug_dirs)
		g_strv_builder_addv(folders, (const char **)search->debug_dirs);
	g_auto(GStrv) debug_dirs = g_strv_builder_end(folders);
	struct module_search wider = { debug_dirs, search ? search->symfs : NULL };

	g_auto(scoped_fd) fd = open_saved_file(saved, path, directory, &wider);
	if (fd < 0) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_GONE,
			"%s is missing, or is not the build that was recorded; show where that is with --symfs or --debug-dir",
			path);
		return NULL;
	}
	return module_from_fd(fd, path, &wider, error);
}
