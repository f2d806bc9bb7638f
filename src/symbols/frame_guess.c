#include "symbols/frame_guess.h"

#include <Zydis/Zydis.h>

#include "symbols/dwarf_expression.h"

enum {
	MOST_PROLOGUE_INSTRUCTIONS = 64,
	MOST_SEARCHED_BYTES = 64 << 10,
	CALL_BYTES = 5,
};

struct decoded_instruction {
	ZydisDecodedInstruction is;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static bool decode(const struct module *module, uint64_t address,
		   struct decoded_instruction *instruction)
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	size_t size;
	const uint8_t *code = module_bytes(module, address, &size);
	return code && ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, size, &instruction->is,
							   instruction->operands));
}

// Whether the word at `slot` is the address after a call: with a `callee`, a direct call of that.
static bool holds_return_address(struct unwind_target *target, uint64_t slot, uint64_t callee)
{
	uint64_t pc, bias;
	const struct module *module =
		unwind_target_word(target, slot, &pc) ? target->module_at(target, pc, &bias) : NULL;
	for (unsigned length = 2; module && length <= 8; length++) {
		struct decoded_instruction call;
		if ((callee && length != CALL_BYTES) ||
		    !decode(module, pc - bias - length, &call) ||
		    call.is.mnemonic != ZYDIS_MNEMONIC_CALL || call.is.length != length)
			continue;
		return !callee || (call.operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
				   pc + call.operands[0].imm.value.u == callee);
	}
	return false;
}

static bool find_frame_start(const struct cfi_row *row, void *start)
{
	bool found = row->cfa.kind == CFI_REGISTER && row->cfa.base == DWARF_RBP;
	if (found)
		*(uint64_t *)start = row->start;
	return !found;
}

// How far the prologue moves the stack pointer after it has set the frame pointer.
static uint64_t prologue_bytes(const struct unwind_frame *frame,
			       const struct module_function *function)
{
	uint64_t address = UINT64_MAX, bytes = 0;
	cfi_each_row(frame->module, function->fde, find_frame_start, &address);
	struct decoded_instruction next;
	for (size_t i = 0; i < MOST_PROLOGUE_INSTRUCTIONS && address < frame->address &&
			   decode(frame->module, address, &next) && !next.is.meta.branch_type;
	     i++, address += next.is.length) {
		bool moves = next.is.operand_count_visible == 2 &&
			     next.operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
			     next.operands[0].reg.value == ZYDIS_REGISTER_RSP &&
			     next.operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
		if (next.is.mnemonic == ZYDIS_MNEMONIC_PUSH)
			bytes += 8;
		else if (moves && next.is.mnemonic == ZYDIS_MNEMONIC_SUB)
			bytes += next.operands[1].imm.value.u;
		else if (moves && next.is.mnemonic == ZYDIS_MNEMONIC_ADD)
			bytes -= next.operands[1].imm.value.u;
	}
	return bytes;
}

static uint64_t start_in_process(struct unwind_target *target, const struct unwind_frame *frame,
				 const struct module_function *function)
{
	uint64_t bias = 0;
	target->module_at(target, frame->pc - 1, &bias);
	return function->address + bias;
}

bool frame_guess_base(struct unwind_target *target, const struct unwind_frame *frame,
		      uint64_t *base)
{
	const struct module_function *function = module_function_at(frame->module, frame->address);
	if (!function)
		return false;
	uint64_t least = frame->sp + prologue_bytes(frame, function), word;
	// Arguments, alloca() and alignment make a frame larger. Old return addresses lie about in
	// it, so only one that names this very function will do, unless it is right where expected.
	uint64_t start = start_in_process(target, frame, function);
	for (uint64_t further = 0; further < MOST_SEARCHED_BYTES; further += 8) {
		*base = least + further;
		if (!unwind_target_word(target, *base + 8, &word))
			break;
		if (holds_return_address(target, *base + 8, further ? start : 0))
			return true;
	}
	return false;
}

bool frame_guess_is_empty(struct unwind_target *target, const struct unwind_frame *frame)
{
	const struct module_function *function =
		frame->module ? module_function_at(frame->module, frame->address) : NULL;
	return function &&
	       holds_return_address(target, frame->sp, start_in_process(target, frame, function));
}
