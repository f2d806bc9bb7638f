// The memory map of a process, as /proc/PID/maps gives it.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct mapping {
	uint64_t start, end;
	uint64_t offset; // In the file.
	dev_t device;
	uint64_t inode; // 0 without a file.
	int protection; // PROT_READ, PROT_WRITE and PROT_EXEC.
	bool shared;
	bool deleted; // The file has lost its name; `path` is the one it had.
	char *path; // Or a name such as "[vdso]", or "".
};

// Arrays of struct mapping in address order, which own their paths: use g_autoptr(GArray).
// Reading fails with ERROR_GONE or ERROR_DENIED. `pid` may be any thread of the process.
GArray *maps_read(pid_t pid, GError **error);
// Lines that are not mappings are passed over.
GArray *maps_parse(const char *text);

// The mapping that holds `address`, or NULL.
const struct mapping *maps_find(const GArray *maps, uint64_t address);

// Whether it is executable and of a file or the vDSO: something for module_open_mapping().
bool mapping_is_code(const struct mapping *mapping);
// Sets `path`, to be freed with g_free(), and `deleted` from the kernel's way to show them.
void mapping_set_path(struct mapping *mapping, const char *shown);
