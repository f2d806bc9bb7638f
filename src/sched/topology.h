// Which CPUs share a core, a package and a NUMA node: between sysfs's files and a trace's note.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

// The three files of a CPU's `topology` folder that matter. NULL-terminated.
extern const char *const topology_file_names[];

// Enters what the file says in `topology`, an array as sched_report.h describes it.
void topology_add_file(json_t *topology, uint32_t node, uint32_t cpu, const char *name,
		       const char *text);
bool topology_has(const json_t *topology, uint32_t cpu);
// The text of that file for one entry of the array.
char *topology_file_text(const json_t *topology, const json_t *entry, const char *name);

// Of the online CPUs below `devices`, which is /sys/devices. Without NUMA all are in node 0.
json_t *topology_read(const char *devices);

// N in a name that is `prefix` and N, if that is below MOST_CPUS; else -1.
int32_t numbered_name(const char *name, const char *prefix);
