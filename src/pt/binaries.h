// Finds the files that a recording names, and keeps the list of those that are missing.
// One thread at a time.
#pragma once

#include "symbols/address_names.h"
#include "symbols/module.h"

typedef struct binaries binaries_t;

// `extra` may hold "executable" and "perf-map-file", and `search` may be NULL.
// Fails if a file that the user named cannot be read.
struct binaries *binaries_new(const json_t *extra, const struct module_search *search,
			      GError **error);
void binaries_free(struct binaries *binaries);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(binaries_t, binaries_free)

// What the recording knows of its files. Tell it all before the first binaries_open().
void binaries_expect(struct binaries *binaries, const char *path, const char *build_id);
// An array of what module_save() gave, with the folder that it was given.
void binaries_expect_saved(struct binaries *binaries, json_t *saved, const char *directory);
// The kernel's release, and the address of its first function; either may be unknown.
void binaries_expect_kernel(struct binaries *binaries, const char *release, uint64_t text_address);
bool binaries_load_kallsyms(struct binaries *binaries, const char *path, GError **error);
// Fails if --executable has the name of a recorded file, and is another build of it.
bool binaries_check_executable(struct binaries *binaries, GError **error);

// Borrowed. NULL if no file of the right build is found. `build_id` may be NULL.
struct module *binaries_open(struct binaries *binaries, const char *path, const char *build_id);
// Notes that branches led into code for which there is no file at all.
void binaries_miss(struct binaries *binaries, const char *name, const char *remedy);

// From kallsyms or a perf map; NULL if neither has it. A `pid` of 0 accepts any map.
const struct address_name *binaries_name_at(struct binaries *binaries, int32_t pid,
					    uint64_t address);
// Fills in the file and line if --executable has this symbol.
void binaries_add_source_line(struct binaries *binaries, const char *symbol,
			      struct trace_function *description);

// Names what was needed and not found.
void binaries_warn(const struct binaries *binaries, struct trace *trace);
