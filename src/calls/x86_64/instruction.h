// What the planner needs to know about one instruction, decoded quickly.
//
// Zydis decodes each distinct run of prefixes, opcode, ModRM and SIB once. The answer is kept in a
// trie over those bytes, which all threads share, so most instructions cost a few loads.
#pragma once

#include <stdatomic.h>

#include "calls/plan_text.h"

enum instruction_kind {
	OP_INVALID, // Also what only a kernel runs, far transfers, and returns that pop arguments.
	OP_PLAIN,
	OP_NOP,
	OP_ENDBR,
	OP_SYSCALL,
	OP_BREAKPOINT,
	OP_CALL,
	OP_CALL_INDIRECT,
	OP_BRANCH, // Conditional.
	// Control does not run on after these.
	OP_JUMP,
	OP_JUMP_INDIRECT,
	OP_RETURN,
	OP_HALT,
};

// What an instruction does to the stack pointer.
enum stack_effect {
	STACK_SAME,
	STACK_PUSH,
	STACK_POP,
	STACK_ADD, // The immediate.
	STACK_SUBTRACT,
	STACK_DISPLACE, // lea rsp, [rsp + displacement]
	STACK_SAVE, // mov rbp, rsp
	STACK_RESTORE, // From rbp, plus the displacement if there is one.
	STACK_LEAVE,
	STACK_ADJUST, // By an amount that is not known: alignment or alloca.
	STACK_RELOAD, // From a register that calls preserve.
	STACK_LOAD, // From elsewhere.
};

enum instruction_trait {
	TRAIT_FIXED = 1 << 0, // It cannot be moved.
	TRAIT_MEMORY = 1 << 1, // It has a memory operand, if only to take the address.
	TRAIT_RIP_BASED = 1 << 2,
	TRAIT_RSP_BASED = 1 << 3, // Also a call or jump to rsp itself.
	TRAIT_NO_BASE = 1 << 4,
	TRAIT_INDEXED = 1 << 5,
	TRAIT_LEA = 1 << 6,
	TRAIT_LOCKED = 1 << 7,
	TRAIT_SUM = 1 << 8, // Adds two 64-bit registers.
	TRAIT_ONLY_FLAGS = 1 << 9, // Setting flags is all that it does.
	TRAIT_HARD = 1 << 10, // It is beyond emulate.h.
	TRAIT_GS = 1 << 11,
	// These follow from other fields, and let the sweep pass over most instructions with one
	// test.
	TRAIT_LONG_IMMEDIATE = 1 << 12, // Four bytes or more.
	TRAIT_LONG_DISPLACEMENT = 1 << 13, // The same, in a memory operand.
	TRAIT_CONTROL = 1 << 14, // It is a call, a branch or invalid, or ends the flow.
};

enum {
	NO_REGISTER = 0xff,
	ALL_FLAGS = 0x3f,
	INSTRUCTION_MAX_BYTES = 15,
};

struct instruction {
	uint8_t length;
	uint8_t kind;
	uint8_t stack;
	uint8_t flags_read, flags_written; // The six status flags, as bits of no fixed meaning.
	uint8_t displacement_at, displacement_size; // Also the distance of a direct transfer.
	uint8_t immediate_at, immediate_size;
	uint8_t first_register; // The number of the first operand, if that is a general register.
	uint16_t traits;
	uint16_t unused;
	uint16_t shape; // Its index in the trie, or 0 if it has none.
};

enum {
	TRIE_LEAF = 1 << 15,
	// A cache line more than a node needs. Most nodes are read at the same few bytes, which
	// would otherwise compete for the same few sets of the cache.
	TRIE_NODE_EDGES = 256 + 32,
};

// An edge is 0, a node's index, or TRIE_LEAF with a shape's index. Pages are touched as they fill.
extern struct instruction_trie {
	struct instruction shapes[TRIE_LEAF];
	_Atomic uint16_t nodes[TRIE_LEAF][TRIE_NODE_EDGES];
} instruction_trie;

// Asks Zydis, and adds the answer to the trie.
struct instruction instruction_learn(const uint8_t *bytes, size_t size);

// The shape of the instruction at `bytes`, which are INSTRUCTION_MAX_BYTES; or 0 if it is not
// known.
static inline uint32_t instruction_shape(const uint8_t *bytes)
{
	uint32_t edge = 0;
	do
		edge = atomic_load_explicit(&instruction_trie.nodes[edge][*bytes++],
					    memory_order_acquire);
	while (edge - 1 < TRIE_LEAF - 1);
	return edge % TRIE_LEAF;
}

// Reads nothing at or after the end of the text. An instruction that is invalid, or would reach
// past `end`, has length 1.
static inline struct instruction instruction_decode(const struct text *text, uint32_t offset,
						    uint32_t end)
{
	const uint8_t *bytes = text->bytes + offset;
	uint32_t size = offset < end ? end - offset : 0;
	uint32_t shape =
		offset + INSTRUCTION_MAX_BYTES <= text->size ? instruction_shape(bytes) : 0;
	if (shape && instruction_trie.shapes[shape].length <= size)
		return instruction_trie.shapes[shape];
	return instruction_learn(bytes, size);
}

// Where a probe for this place goes: an endbr64 stays in front of it.
uint32_t instruction_after_endbr(const struct text *text, uint32_t offset);

// Whether the code at `offset` may read one of these status flags before it sets it.
bool instruction_reads_flags(const struct text *text, int64_t offset, uint8_t unset);

static inline bool instruction_needs_flags(const struct text *text, int64_t offset)
{
	return instruction_reads_flags(text, offset, ALL_FLAGS);
}

static inline int64_t signed_field(const uint8_t *bytes, size_t size)
{
	int64_t wide;
	int32_t word;
	switch (size) {
	case 0:
		return 0;
	case 1:
		return (int8_t)bytes[0];
	case 2:
		return (int16_t)(bytes[0] | bytes[1] << 8);
	case 4:
		memcpy(&word, bytes, sizeof(word));
		return word;
	default:
		memcpy(&wide, bytes, sizeof(wide));
		return wide;
	}
}

static inline int64_t instruction_displacement(const struct text *text, uint32_t offset,
					       struct instruction op)
{
	return signed_field(text->bytes + offset + op.displacement_at, op.displacement_size);
}

static inline int64_t instruction_immediate(const struct text *text, uint32_t offset,
					    struct instruction op)
{
	return signed_field(text->bytes + offset + op.immediate_at, op.immediate_size);
}

// The offset that a direct transfer or a rip-based operand refers to. It may be outside the text.
static inline int64_t instruction_target(const struct text *text, uint32_t offset,
					 struct instruction op)
{
	return (int64_t)offset + op.length + instruction_displacement(text, offset, op);
}

static inline bool instruction_ends_flow(struct instruction op)
{
	return op.kind >= OP_JUMP;
}

static inline bool instruction_is_call(struct instruction op)
{
	return op.kind == OP_CALL || op.kind == OP_CALL_INDIRECT;
}

static inline bool instruction_is_direct_jump(struct instruction op)
{
	return op.kind == OP_JUMP || op.kind == OP_BRANCH;
}

static inline bool instruction_is_filler(struct instruction op)
{
	return op.kind == OP_NOP || op.kind == OP_BREAKPOINT;
}
