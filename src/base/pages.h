// Memory for arrays that may be large. A large one has a mapping of its own, in huge pages where
// the kernel gives them, since faulting in small pages can take longer than filling them.
//
// Pages take memory only once they are touched. As in GLib, running out of memory aborts.
#pragma once

#include <glib.h>

// For an array that is filled at once. Its contents are undefined.
void *pages_new(size_t size);
// For an array that fills slowly, of which there may be many: it gets huge pages only when the
// half-used one at its end no longer matters. `memory` is NULL or has `old_size`.
void *pages_grow(void *memory, size_t old_size, size_t size);
// `size` is the last that was asked for.
void pages_free(void *memory, size_t size);

// Takes over the memory, of which the result holds the first `used` bytes.
GBytes *pages_to_bytes(void *memory, size_t size, size_t used);
