// Writes a long output on a thread of its own, from blocks that the caller fills in place. They
// are laid out so that a disk can take them with no copy: see bypass.h.
#pragma once

#include <stdint.h>

#include "formats/handoff.h"
#include "formats/outfile.h"

struct spool {
	struct block block; // To append to, through block_room().
	uint64_t offset; // Of that block in the output.
	size_t full_bytes; // From this size on, the block is to be sent.

	struct outfile *file;
	struct handoff *handoff;
	size_t written; // Of the oldest block, by a flush.
};

// Borrows the file, which nobody else may use meanwhile. The spool must not move.
void spool_init(struct spool *spool, struct outfile *file);
void spool_clear(struct spool *spool);

// If the block is full, replaces it with one that holds its last few bytes at most. Waits if the
// writing lags, and fails if that of an earlier block did.
bool spool_send(struct spool *spool, GError **error);
// Returns once the outfile has everything. What the block still holds must not be changed.
bool spool_flush(struct spool *spool, GError **error);
