#include "pt/blocks.h"

#include <Zydis/Zydis.h>

enum {
	MAX_BLOCK_BYTES = 1024
};

static unsigned block_hash(const void *block)
{
	return ((const struct code_block *)block)->address;
}

static int block_equal(const void *left, const void *right)
{
	const struct code_block *a = left, *b = right;
	return a->address == b->address && a->region == b->region;
}

struct blocks *blocks_new(const struct pt_history *history, struct pt_code *code)
{
	struct blocks *blocks = g_new0(struct blocks, 1);
	blocks->history = history;
	blocks->code = code;
	blocks->all = g_hash_table_new_full(block_hash, block_equal, g_free, NULL);
	return blocks;
}

void blocks_free(struct blocks *blocks)
{
	if (!blocks)
		return;
	g_hash_table_unref(blocks->all);
	g_free(blocks);
}

void blocks_enter(struct blocks *blocks, int32_t pid, uint64_t time_ns)
{
	blocks->pid = pid;
	blocks->time_ns = time_ns;
	blocks->view = pt_history_view(blocks->history, pid, time_ns);
}

// False for an instruction that the trace takes no note of.
static bool classify(const ZydisDecodedInstruction *instruction, uint8_t *kind)
{
	bool direct = instruction->raw.imm[0].is_relative;
	bool far = instruction->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR;
	switch (instruction->mnemonic) {
	case ZYDIS_MNEMONIC_JMP:
		*kind = direct ? BLOCK_JUMP : BLOCK_INDIRECT_JUMP;
		return true;
	case ZYDIS_MNEMONIC_CALL:
		*kind = direct ? BLOCK_CALL : far ? BLOCK_INDIRECT_JUMP : BLOCK_INDIRECT_CALL;
		return true;
	case ZYDIS_MNEMONIC_RET:
		*kind = far ? BLOCK_INDIRECT_JUMP : BLOCK_RETURN;
		return true;
	case ZYDIS_MNEMONIC_SYSCALL:
	case ZYDIS_MNEMONIC_SYSENTER:
		*kind = BLOCK_SYSCALL;
		return true;
	case ZYDIS_MNEMONIC_INT:
	case ZYDIS_MNEMONIC_INT1:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_VMLAUNCH:
	case ZYDIS_MNEMONIC_VMRESUME:
		*kind = BLOCK_INTERRUPT;
		return true;
	case ZYDIS_MNEMONIC_SYSRET:
	case ZYDIS_MNEMONIC_SYSEXIT:
	case ZYDIS_MNEMONIC_IRET:
	case ZYDIS_MNEMONIC_IRETD:
	case ZYDIS_MNEMONIC_IRETQ:
		*kind = BLOCK_LEAVE_KERNEL;
		return true;
	case ZYDIS_MNEMONIC_XBEGIN:
		return false;
	default:
		*kind = BLOCK_CONDITIONAL;
		return direct;
	}
}

static void decode_block(struct code_block *block, const struct code_span *span)
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	size_t at = 0;
	do {
		ZydisDecodedInstruction instruction;
		if (at >= span->size ||
		    !ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, span->bytes + at,
								span->size - at, &instruction))) {
			block->kind = BLOCK_INVALID;
			block->end = block->address + at + 1;
			return;
		}
		at += instruction.length;
		block->end = block->target = block->address + at;
		if (!classify(&instruction, &block->kind))
			continue;
		block->target += instruction.raw.imm[0].value.s;
		// A call of the next instruction only reads the instruction pointer.
		if (block->kind == BLOCK_CALL && block->target == block->end)
			block->kind = BLOCK_JUMP;
		return;
	} while (at < MIN(span->own_size, MAX_BLOCK_BYTES));
	block->kind = BLOCK_JUMP;
}

static struct code_block *block_in(struct blocks *blocks, const struct region *region,
				   uint64_t address)
{
	struct code_block key = { .address = address, .region = region };
	struct code_block *block = g_hash_table_lookup(blocks->all, &key);
	struct code_span span;
	if (block || !code_at(blocks->code, region, address, &span))
		return block;
	block = g_memdup2(&key, sizeof(key));
	block->place = span.place;
	decode_block(block, &span);
	g_hash_table_add(blocks->all, block);
	return block;
}

struct code_block *blocks_seek(struct blocks *blocks, uint64_t address)
{
	return block_in(blocks,
			pt_history_region(blocks->history, blocks->pid, blocks->time_ns, address),
			address);
}

struct code_block *blocks_link(struct blocks *blocks, struct code_block *block, bool taken)
{
	uint64_t address = taken ? block->target : block->end;
	// What lies outside the region may change while this block stays.
	if (address < block->region->start || address >= block->region->end)
		return blocks_at(blocks, address);
	struct code_block *next = block->next[taken] = block_in(blocks, block->region, address);
	if (next && block->kind == BLOCK_CONDITIONAL && next->place == block->place)
		block->inner[taken] = next;
	return next;
}
