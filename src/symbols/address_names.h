// Names for code that has no ELF file: a JIT's perf map, or the kernel's kallsyms.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

typedef struct address_names address_names_t;

// Lines of `START SIZE NAME`. Where entries overlap the later wins. Bad lines are counted.
struct address_names *perf_map_parse(const char *text, size_t size);
// Lines of `ADDRESS TYPE NAME [MODULE]`. Empty if the kernel hid the addresses.
struct address_names *kallsyms_parse(const char *text, size_t size);
// The same from files, such as /proc/kallsyms.
struct address_names *perf_map_load(const char *path, GError **error);
struct address_names *kallsyms_load(const char *path, GError **error);
void address_names_free(struct address_names *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(address_names_t, address_names_free)

// Where a live process would write its perf map: in its own /tmp, under the pid that it sees.
// Any of its threads may name it. The path still holds once the process has gone, unless it had a
// /tmp of its own.
char *perf_map_path(pid_t pid);

struct address_name {
	uint64_t start, end;
	const char *name;
	const char *module; // "[jit]", "[kernel]" or a kernel module's name in brackets.
};

// NULL if no entry holds the address.
const struct address_name *address_names_find(const struct address_names *names, uint64_t address);
// A warning about the malformed lines of the perf map at `path`; NULL if there are none.
char *perf_map_complaint(const struct address_names *names, const char *path);
