// Taking out of a space all that a rearview put in: this one, or one that was killed.
#pragma once

#include "calls/live/space.h"

// Puts the code back, and then unmaps the trampolines and rings and clears GS, unless a thread or
// a signal frame may still go on in a trampoline. `occupied` (may be NULL) tells whether a thread
// is in one now. Changes nothing in a process that has none. May poll.
bool restore_space(struct space *space, bool *occupied, GError **error);

// Unmaps the rings that the child of a fork shares with its parent, given the maps from before
// it had its own.
void restore_unmap_rings(struct remote *remote, const GArray *maps);

// Whether a GS base is none, or a rearview's.
bool restore_owns_gs(const GArray *maps, uint64_t gs_base);
