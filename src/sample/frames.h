// Gives each code address that samples meet a small number, and at a snapshot, a name. With the
// names saved, a recording can be decoded without the binaries; with them, DWARF adds to it.
#pragma once

#include "sample/layout.h"
#include "symbols/module.h"

struct sample_frames *frames_new(void);
void frames_free(struct sample_frames *frames);

// A place is a body of code. It lasts as long as `frames`.
struct frame_place *frames_module(struct sample_frames *frames, struct module *module);
struct frame_place *frames_unreadable(struct sample_frames *frames, const char *path,
				      const char *reason);
// The code that a live process makes for itself.
struct frame_place *frames_generated(struct sample_frames *frames, pid_t pid);

uint32_t frames_add(struct sample_frames *frames, struct frame_place *place, uint64_t address);
uint32_t frames_mark(struct sample_frames *frames, enum frame_mark mark);
uint32_t frames_kernel(struct sample_frames *frames, uint64_t address);

// Appends the records of all places, functions and frames. Modules that no path leads to are
// copied into `directory`.
bool frames_save(struct sample_frames *frames, const char *directory, GString *bytes,
		 GError **error);
