// The code in one process's address space, as it is at the moment being handled.
#pragma once

#include "sample/frames.h"

// What an address lies in.
struct location {
	struct frame_place *place;
	struct module *module; // NULL for generated code and for a file that cannot be read.
	uint64_t bias; // The address, less this, is the one within the place.
};

// Starts with the mappings of `parent`, or with none.
struct sample_space *space_new(struct sample_frames *frames, const struct module_search *search,
			       pid_t pid, const struct sample_space *parent);
void space_free(struct sample_space *space);

// An executable mapping replaces whatever it overlaps.
void space_map(struct sample_space *space, const struct mapping *mapping);
void space_clear(struct sample_space *space);
// Takes the mappings from /proc, by way of any thread. False if it shows none.
bool space_reload(struct sample_space *space, pid_t tid);

// NULL if there is no code at the address. A file is opened when it is first met.
const struct location *space_find(struct sample_space *space, uint64_t address);
