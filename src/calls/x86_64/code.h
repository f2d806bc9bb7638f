// Machine code being written, into memory that is known to be large enough.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
	OPCODE_CALL = 0xe8,
	OPCODE_JUMP = 0xe9,
	OPCODE_SHORT_JUMP = 0xeb,
	OPCODE_SHORT_BRANCH = 0x70, // Plus the condition.
	OPCODE_NOP = 0x90,
	OPCODE_BREAKPOINT = 0xcc,
};

typedef struct code {
	uint8_t *bytes;
	uint32_t size;
	uint64_t address; // Where bytes[0] will run.
	bool out_of_reach; // A distance did not fit in 32 bits.
} code_t;

// For code whose bytes come from g_malloc().
static inline void code_clear(struct code *code)
{
	g_clear_pointer(&code->bytes, g_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(code_t, code_clear)

static inline bool code_holds(const struct code *code, uint64_t address, size_t size)
{
	return size <= code->size && address - code->address <= code->size - size;
}

static inline uint64_t code_here(const struct code *code)
{
	return code->address + code->size;
}

static inline void code_add(struct code *code, const void *bytes, size_t size)
{
	memcpy(code->bytes + code->size, bytes, size);
	code->size += size;
}

static inline void code_byte(struct code *code, uint8_t byte)
{
	code->bytes[code->size++] = byte;
}

// Overwrites the four bytes that end at `end`.
static inline void code_set_word(struct code *code, uint32_t end, uint32_t value)
{
	memcpy(code->bytes + end - 4, &value, 4);
}

// Aims the distance that ends at `end`, in an instruction that ends at `next`.
static inline void code_aim(struct code *code, uint32_t end, uint32_t next, uint64_t target)
{
	int64_t distance = target - (code->address + next);
	code->out_of_reach |= distance != (int32_t)distance;
	code_set_word(code, end, distance);
}

static inline void code_distance(struct code *code, uint64_t target)
{
	code->size += 4;
	code_aim(code, code->size, code->size, target);
}

static inline void code_transfer(struct code *code, uint8_t opcode, uint64_t target)
{
	code_byte(code, opcode);
	code_distance(code, target);
}

static inline void code_branch(struct code *code, uint8_t condition, uint64_t target)
{
	code_byte(code, 0x0f);
	code_transfer(code, 0x80 | condition, target);
}
