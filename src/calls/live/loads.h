// The modules that the maps of a process show.
#pragma once

#include "calls/live/space.h"

// Code that is mapped from a module.
struct load {
	struct module *module;
	const struct mapping *mapping;
	uint64_t bias;
};

// Adds the modules to the catalog, and returns a struct load for each mapping of their code. With a
// space, leaves out those that it knows.
GArray *loads_plan(struct engine *engine, pid_t pid, const GArray *maps, const struct space *space);

// Whether the mapping belongs to a module that the space knows.
bool load_is_known(const struct space *space, const struct mapping *mapping);
