#include "symbols/dwarf_expression.h"

#include <dwarf.h>

#include "base/cursor.h"

enum {
	MOST_DEPTH = 16
};

struct value_stack {
	uint64_t values[MOST_DEPTH];
	size_t depth;
	bool failed;
};

static void push(struct value_stack *stack, uint64_t value)
{
	if (stack->depth < MOST_DEPTH)
		stack->values[stack->depth++] = value;
	else
		stack->failed = true;
}

static uint64_t pop(struct value_stack *stack)
{
	stack->failed |= !stack->depth;
	return stack->depth ? stack->values[--stack->depth] : 0;
}

static void apply_binary(struct value_stack *stack, uint8_t opcode)
{
	uint64_t right = pop(stack), left = pop(stack), result = 0;
	switch (opcode) {
	case DW_OP_plus:
		result = left + right;
		break;
	case DW_OP_minus:
		result = left - right;
		break;
	case DW_OP_mul:
		result = left * right;
		break;
	case DW_OP_and:
		result = left & right;
		break;
	case DW_OP_or:
		result = left | right;
		break;
	case DW_OP_shl:
		result = left << (right % 64);
		break;
	case DW_OP_shr:
		result = left >> (right % 64);
		break;
	case DW_OP_ge:
		result = (int64_t)left >= (int64_t)right;
		break;
	default:
		stack->failed = true;
	}
	push(stack, result);
}

static void push_constant(struct value_stack *stack, uint8_t opcode, struct cursor *c)
{
	// They come in pairs of unsigned and signed, of 1, 2, 4 and 8 bytes.
	unsigned index = opcode - DW_OP_const1u, size = 1 << (index / 2), spare = 64 - 8 * size;
	uint64_t value = cursor_uint(c, size);
	push(stack, index % 2 ? (uint64_t)((int64_t)(value << spare) >> spare) : value);
}

bool dwarf_expression_run(const struct cfi_rule *rule, struct unwind_target *target,
			  const struct unwind_registers *registers, uint64_t *value)
{
	struct value_stack stack = { .values = { *value }, .depth = 1 };
	struct cursor c = cursor_over(rule->expression, rule->expression_size, "an unwind rule");
	while (cursor_left(&c) && !stack.failed) {
		uint8_t opcode = cursor_u8(&c);
		if (opcode >= DW_OP_lit0 && opcode <= DW_OP_lit31) {
			push(&stack, opcode - DW_OP_lit0);
		} else if (opcode >= DW_OP_breg0 && opcode < DW_OP_breg0 + DWARF_REGISTERS) {
			unsigned number = opcode - DW_OP_breg0;
			stack.failed = !(registers->known >> number & 1);
			push(&stack, registers->value[number] + cursor_sleb(&c));
		} else if (opcode >= DW_OP_const1u && opcode <= DW_OP_const8s) {
			push_constant(&stack, opcode, &c);
		} else if (opcode == DW_OP_constu) {
			push(&stack, cursor_uleb(&c));
		} else if (opcode == DW_OP_consts) {
			push(&stack, cursor_sleb(&c));
		} else if (opcode == DW_OP_plus_uconst) {
			push(&stack, pop(&stack) + cursor_uleb(&c));
		} else if (opcode == DW_OP_deref) {
			uint64_t word = 0;
			if (!unwind_target_word(target, pop(&stack), &word))
				return false;
			push(&stack, word);
		} else if (opcode == DW_OP_drop) {
			pop(&stack);
		} else {
			apply_binary(&stack, opcode);
		}
	}
	*value = pop(&stack);
	return !stack.failed && !c.overrun;
}
