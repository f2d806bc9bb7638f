// Separate debug files: by build id or debug link, on disk or from debuginfod.
#pragma once

#include "symbols/module_private.h"

// Sought once. NULL if there is none, or the module has its own symbols and DWARF.
struct elf_file *module_debug_file(struct module *module);

// The file that dwz moved the shared part of the DWARF into. The caller frees it.
struct elf_file *debug_file_open_shared(struct module *module, const char *path,
					const char *build_id);

// The path of a debug file or executable in debuginfod's cache, after a download if need be.
// NULL without a build id, DEBUGINFOD_URLS or the client library.
char *debuginfod_fetch(const char *build_id, bool executable);
