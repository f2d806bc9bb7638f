#include "symbols/frame_guess.h"

#include <Zydis/Zydis.h>

#include "symbols/dwarf_expression.h"
#include "symbols/go_table.h"
#include "symbols/module_private.h"

enum {
	MOST_PROLOGUE_INSTRUCTIONS = 64,
	MOST_SEARCHED_BYTES = 64 << 10,
	MOST_GO_FRAME_BYTES = 4 << 10,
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

static uint64_t bias_of(struct unwind_target *target, const struct unwind_frame *frame)
{
	uint64_t bias = 0;
	target->module_at(target, frame->pc - 1, &bias);
	return bias;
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
	uint64_t start = function->address + bias_of(target, frame);
	for (uint64_t further = 0; further < MOST_SEARCHED_BYTES; further += 8) {
		*base = least + further;
		if (!unwind_target_word(target, *base + 8, &word))
			break;
		if (holds_return_address(target, *base + 8, further ? start : 0))
			return true;
	}
	return false;
}

bool frame_guess_returns_from(struct unwind_target *target, const struct unwind_frame *frame,
			      uint64_t slot)
{
	const struct module_function *function =
		frame->module ? module_function_at(frame->module, frame->address) : NULL;
	return function &&
	       holds_return_address(target, slot, function->address + bias_of(target, frame));
}

// The function that the word at `slot` returns to, if its frame has that size there.
static bool returns_to_go_frame(struct unwind_target *target, struct module *module, uint64_t bias,
				uint64_t slot, uint64_t size, struct unwind_frame *caller)
{
	struct go_frame layout;
	*caller = (struct unwind_frame){ .module = module };
	if (!holds_return_address(target, slot, 0) ||
	    !unwind_target_word(target, slot, &caller->pc))
		return false;
	caller->address = caller->pc - 1 - bias;
	return go_table_frame(module->file, caller->address, &layout) && layout.size == size;
}

bool frame_guess_go_return(struct unwind_target *target, const struct unwind_frame *frame,
			   bool from_prologue, uint64_t base, uint64_t *slot)
{
	uint64_t bias = bias_of(target, frame), word;
	if (!unwind_target_word(target, base, &word))
		return false;
	size_t found = 0;
	for (uint64_t size = MOST_GO_FRAME_BYTES; size; size -= 8) {
		uint64_t own = base - size - (from_prologue ? 8 : 0);
		struct unwind_frame owner; // Of the frame pointer.
		bool is_called = from_prologue ? returns_to_go_frame(target, frame->module, bias,
								     own, 0, &owner) :
						 frame_guess_returns_from(target, frame, own);
		if (!is_called ||
		    !returns_to_go_frame(target, frame->module, bias, base - size, size, &owner))
			continue;
		*slot = own;
		found++;
		// An earlier callee of the same function may have left such a word too.
		if (frame_guess_returns_from(target, &owner, base + 8))
			return true;
	}
	return found == 1;
}

static bool has_code(const struct module *module, uint64_t address, const char *code, size_t size)
{
	size_t available;
	const uint8_t *bytes = module_bytes(module, address, &available);
	return bytes && available >= size && memcmp(bytes, code, size) == 0;
}

bool frame_guess_ends_signal(const struct module *module, uint64_t address)
{
	// rt_sigreturn's number goes to rax or eax, and then comes `syscall`.
	static const char wide[9] = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
	static const char narrow[7] = "\xb8\x0f\0\0\0\x0f\x05";
	return has_code(module, address, wide, sizeof(wide)) ||
	       has_code(module, address + 2 - sizeof(wide), wide, sizeof(wide)) ||
	       has_code(module, address, narrow, sizeof(narrow)) ||
	       has_code(module, address + 2 - sizeof(narrow), narrow, sizeof(narrow));
}
