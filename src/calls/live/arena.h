// The rings of one address space, all in one memory file.
//
// The process holds a descriptor of the file only while the first part is mapped. Each part ends
// with the page on which the next will begin, and mremap() makes a new part from that page, so a
// new thread's ring needs no descriptor and no other thread need stop.
#pragma once

#include "calls/live/pool.h"
#include "target/remote.h"

#define ARENA_FILE_NAME "rearview-rings"

// Maps rings for `recorded` threads and for `unrecorded` others, within `most_bytes` from now on.
// The process's other threads must be held.
struct arena *arena_new(struct pool *pool, struct remote *remote, size_t recorded,
			size_t unrecorded, uint64_t most_bytes, GError **error);
// Frees the rings' pages, and leaves headers that make any probe still there harmless.
void arena_free(struct arena *arena);

// A header that any thread may write to and nobody reads.
uint64_t arena_scratch(const struct arena *arena);

// An empty ring, or NULL if all are in use. It may be an unrecorded one for want of memory.
struct ring *arena_take(struct arena *arena, bool recorded);
// Maps one more, and takes it.
struct ring *arena_grow(struct arena *arena, struct remote *remote, bool recorded, GError **error);
