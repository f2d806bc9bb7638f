// Reads a long file that is not in the page cache, such as a full trace that bypass.h has just
// written, straight from the disk into a few blocks, on a thread of its own.
//
// That saves the copy and the new pages that the cache would take. Behind a slow disk those cost no
// time and the next reading gains by them, so there it goes through the cache after all.
#pragma once

#include <stdint.h>

#include "base/error.h"

enum {
	COLD_FILE_MARGIN = 1 << 17
};

// NULL unless the file, from `offset` to its `size`, is long and mostly absent from the cache.
// Borrows the descriptor.
struct cold_file *cold_file_new(int fd, uint64_t offset, uint64_t size);
void cold_file_free(struct cold_file *file);

// The next piece, which begins with a copy of the `kept` bytes at `rest`, COLD_FILE_MARGIN at most.
// It lasts until the next call. `*added` is 0 at the end. NULL on failure.
const uint8_t *cold_file_next(struct cold_file *file, const uint8_t *rest, size_t kept,
			      size_t *added, GError **error);
