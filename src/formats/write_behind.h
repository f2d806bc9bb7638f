// Compresses and writes blocks on a thread of its own, while the next ones are being filled.
#pragma once

#include "formats/outfile.h"

struct block {
	void *data; // From g_malloc().
	size_t size, capacity; // Bytes to write, and bytes in all.
};

struct write_behind;

// Nobody else may use `file` until write_behind_finish(). The thread starts with the first block.
struct write_behind *write_behind_new(struct outfile *file);
void write_behind_free(struct write_behind *behind);

// A block that has been written, to fill again; or an empty one. Waits if writing lags. Fails if
// an earlier block could not be written.
bool write_behind_reclaim(struct write_behind *behind, struct block *block, GError **error);
// Takes the block's memory. Each call follows one write_behind_reclaim().
void write_behind_send(struct write_behind *behind, struct block block);
// Waits until all is written.
bool write_behind_finish(struct write_behind *behind, GError **error);
