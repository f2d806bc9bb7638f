// The program as a graph of straight runs of instructions, each decoded once, when first reached.
// One thread at a time: each decoding thread has its own.
#pragma once

#include "pt/code.h"

// How a block ends.
enum block_kind {
	BLOCK_JUMP, // Or runs on into the next.
	BLOCK_CALL,
	// The trace must say where the rest go.
	BLOCK_CONDITIONAL,
	BLOCK_RETURN,
	BLOCK_INDIRECT_CALL,
	BLOCK_INDIRECT_JUMP,
	BLOCK_SYSCALL,
	BLOCK_INTERRUPT,
	BLOCK_LEAVE_KERNEL,
	BLOCK_INVALID,
};

struct code_block {
	struct code_block
		*inner[2]; // As `next`, but only after a condition and in the same function.
	struct code_block *next[2]; // At `end` and at `target`; NULL until they are linked.
	struct place *place;
	uint8_t kind;
	uint64_t address, end;
	uint64_t target;
	const struct region *region;
};

enum {
	RECENT_BLOCKS = 4096
};

struct blocks {
	const struct pt_history *history;
	struct pt_code *code;
	// Whose addresses these are, and when.
	int32_t pid;
	uint64_t time_ns;
	struct view view;
	GHashTable *all;
	struct recent_block {
		uint64_t address, view;
		struct code_block *block;
	} recent[RECENT_BLOCKS];
};

struct blocks *blocks_new(const struct pt_history *history, struct pt_code *code);
void blocks_free(struct blocks *blocks);

// From now on addresses are those of this process at this time, until `view.end_ns`.
void blocks_enter(struct blocks *blocks, int32_t pid, uint64_t time_ns);

struct code_block *blocks_seek(struct blocks *blocks, uint64_t address);
struct code_block *blocks_link(struct blocks *blocks, struct code_block *block, bool taken);

// These two give NULL if the code is missing.
static inline struct code_block *blocks_at(struct blocks *blocks, uint64_t address)
{
	struct recent_block *recent = &blocks->recent[(address ^ address >> 12) % RECENT_BLOCKS];
	if (G_UNLIKELY(recent->address != address || recent->view != blocks->view.id))
		*recent = (struct recent_block){ address, blocks->view.id,
						 blocks_seek(blocks, address) };
	return recent->block;
}

static inline struct code_block *blocks_next(struct blocks *blocks, struct code_block *block,
					     bool taken)
{
	return G_LIKELY(block->next[taken]) ? block->next[taken] :
					      blocks_link(blocks, block, taken);
}
