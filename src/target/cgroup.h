// The limits that a process's control groups put on it.
#pragma once

#include <glib.h>
#include <stdint.h>
#include <sys/types.h>

// The folders of the process's group and of its ancestors, innermost first, in the hierarchy that
// has `controller`: its own in version 1, else the unified one. Empty if they cannot be seen.
char **cgroup_folders(pid_t pid, const char *controller);

// How much more memory it may use; UINT64_MAX if there is no limit.
uint64_t cgroup_spare_memory(pid_t pid);
