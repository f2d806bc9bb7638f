#include "formats/spool.h"

#include <string.h>

#include "base/pace.h"
#include "formats/bypass.h"

enum {
	// A block starts at a multiple of this in the output, which spares the kernel half-filled
	// pages.
	STEP_BYTES = 1 << 16,
	// Each leaves some room in a power of two for the caller to overshoot. Large blocks pay
	// only in a long output.
	SMALL_BYTES = (1 << 18) - STEP_BYTES,
	LARGE_BYTES = (1 << 22) - STEP_BYTES,
};

// What stays behind when a block goes. Others may write to a file that is not our own, as the
// program does to stderr, so there a write ends where the caller's text does.
static size_t odd_bytes(const struct spool *spool, size_t size)
{
	return outfile_is_own(spool->file) ? size % STEP_BYTES : 0;
}

static bool write_unwritten(struct spool *spool, const void *data, size_t size, GError **error)
{
	size_t written = spool->written;
	spool->written = 0;
	return outfile_write(spool->file, (const char *)data + written, size - written, error);
}

// The disk idles while this thread waits for a CPU.
static bool write_block(void *spool, void *data, size_t size, GError **error)
{
	pace_set(PACE_PROMPT);
	return write_unwritten(spool, data, size, error);
}

void spool_init(struct spool *spool, struct outfile *file)
{
	*spool = (struct spool){ .full_bytes = SMALL_BYTES,
				 .file = file,
				 .handoff = handoff_new(write_block, spool) };
}

void spool_clear(struct spool *spool)
{
	handoff_free(spool->handoff);
	block_clear(&spool->block);
}

bool spool_send(struct spool *spool, GError **error)
{
	struct block full = spool->block;
	if (full.size < spool->full_bytes)
		return true;
	size_t rest = odd_bytes(spool, full.size);
	spool->block.size = full.size -= rest;
	if (!handoff_swap(spool->handoff, &spool->block, error))
		return false;
	spool->offset += full.size;
	if (spool->offset >= BYPASS_FROM_BYTES && outfile_is_own(spool->file))
		spool->full_bytes = LARGE_BYTES;
	memcpy(block_room(&spool->block, spool->full_bytes), (char *)full.data + full.size, rest);
	spool->block.size = rest;
	return true;
}

bool spool_flush(struct spool *spool, GError **error)
{
	struct block *block = &spool->block;
	if (!handoff_wait(spool->handoff, error) ||
	    (block->size && !write_unwritten(spool, block->data, block->size, error)))
		return false;
	spool->written = odd_bytes(spool, block->size);
	size_t done = block->size - spool->written;
	if (done)
		memcpy(block->data, (char *)block->data + done, spool->written);
	block->size = spool->written;
	spool->offset += done;
	return true;
}
