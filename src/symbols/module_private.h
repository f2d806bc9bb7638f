// The inside of a module, for the files of this folder.
#pragma once

#include "symbols/elf_file.h"
#include "symbols/module.h"

#define lock_for_scope(mutex) \
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(mutex)

// Something loaded at its first use, by whichever thread comes first.
struct lazy {
	gsize loaded;
	void *value;
	GDestroyNotify destroy;
};

struct module {
	struct module_info info;
	struct elf_file *file;
	int root_fd; // The target's root directory if it is not ours, else -1.
	size_t references; // Under the cache's lock.

	GMutex lock; // For the next four.
	GStringChunk *strings;
	GPtrArray *aliases;
	char **debug_dirs;
	char *symfs;

	GMutex library_lock; // Around every use of libelf and libdw.
	struct lazy debug_file, functions, eh_frame, debug_frame, debug_info;
};

void *module_lazy(struct module *module, struct lazy *lazy, void *(*load)(struct module *module),
		  GDestroyNotify destroy);

// A copy that lasts as long as the module.
const char *module_keep(struct module *module, const char *text);

// Takes over the file. The module is in no cache, and has one reference.
struct module *module_new(struct elf_file *file, const char *path);
void module_free(struct module *module);
// Takes the options unless it already has some.
void module_set_search(struct module *module, const struct module_search *search);
