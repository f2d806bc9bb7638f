// How much a function has on the stack at each instruction. That tells a tail call from a jump
// within a frame, and a return from a trick. Unwind data knows best; where it is missing or
// contradicts the instructions, as in much assembly, the instructions are followed instead.
#include "calls/x86_64/body.h"
#include "symbols/cfi.h"

enum {
	MAX_DEPTH = 1 << 30
};

static bool is_counted(int32_t depth)
{
	return depth != DEPTH_UNKNOWN && depth != DEPTH_FRAMED;
}

static int32_t moved(int32_t depth, int64_t bytes)
{
	if (!is_counted(depth))
		return depth;
	return ABS(depth + bytes) < MAX_DEPTH ? depth + bytes : DEPTH_UNKNOWN;
}

// `frame` is the depth that rbp stands for.
static int32_t apply(const struct text *text, const struct step *step, int32_t frame)
{
	switch ((enum stack_effect)step->op.stack) {
	case STACK_SAME:
	case STACK_SAVE:
		return step->depth;
	case STACK_PUSH:
		return moved(step->depth, 8);
	case STACK_POP:
		return moved(step->depth, -8);
	case STACK_ADD:
		return moved(step->depth, -instruction_immediate(text, step->offset, step->op));
	case STACK_SUBTRACT:
		return moved(step->depth, instruction_immediate(text, step->offset, step->op));
	case STACK_DISPLACE:
		return moved(step->depth, -instruction_displacement(text, step->offset, step->op));
	case STACK_RESTORE:
		return moved(frame, -instruction_displacement(text, step->offset, step->op));
	case STACK_LEAVE:
		return moved(frame, -8);
	case STACK_ADJUST:
		return DEPTH_FRAMED;
	case STACK_RELOAD:
	case STACK_LOAD:
		break;
	}
	return DEPTH_UNKNOWN;
}

int32_t depth_after(const struct body *body, const struct step *step)
{
	return apply(body->atlas->text, step, DEPTH_UNKNOWN);
}

struct depth_reader {
	uint64_t base;
	struct step *next, *end;
};

static bool read_row(const struct cfi_row *row, void *context)
{
	struct depth_reader *reader = context;
	int32_t depth = DEPTH_FRAMED;
	if (row->cfa.kind == CFI_REGISTER && row->cfa.base == DWARF_RSP)
		depth = moved(-8, CLAMP(row->cfa.offset, INT32_MIN, INT32_MAX));
	struct step *step = reader->next, *end = reader->end;
	uint64_t row_end = row->end - MIN(row->end, reader->base);
	for (; step < end && step->offset < row_end; step++)
		step->depth = depth;
	reader->next = step;
	return step < end;
}

static bool read_unwind_data(const struct body *body, uint32_t piece, struct step *first,
			     struct step *end)
{
	const struct atlas *atlas = body->atlas;
	struct depth_reader reader = { atlas->text->base, first, end };
	uint64_t fde = atlas->functions[piece].fde;
	if (!fde || !cfi_each_row(atlas->module, fde, read_row, &reader) || reader.next < end)
		return false;
	for (const struct step *step = first; step < end; step++) {
		if (step->op.kind == OP_RETURN && step->depth != 0)
			return false;
		if (step->depth == 0 && step + 1 < end && step[1].depth == 0 &&
		    (step->op.stack == STACK_PUSH || step->op.stack == STACK_POP))
			return false;
	}
	return true;
}

// What a jump says of its target outranks running on, which may follow a call that never returns.
static void follow_instructions(const struct body *body, struct step *first, struct step *end)
{
	for (struct step *step = first; step < end; step++)
		step->depth = DEPTH_UNKNOWN;
	if (first == body_step(body, 0))
		first->depth = 0;
	int32_t frame = DEPTH_UNKNOWN;
	for (int round = 0; round < 2; round++) {
		int32_t depth = DEPTH_UNKNOWN;
		for (struct step *step = first; step < end; step++) {
			if (step->depth == DEPTH_UNKNOWN)
				step->depth = depth;

			if (step->op.stack == STACK_SAVE)
				frame = step->depth;
			struct step *target = instruction_is_direct_jump(step->op) ?
						      body_find(body, body_target(body, step)) :
						      NULL;
			if (target >= first && target < end && target->depth == DEPTH_UNKNOWN)
				target->depth = step->depth;
			depth = apply(body->atlas->text, step, frame);
			if (instruction_ends_flow(step->op))
				depth = DEPTH_UNKNOWN;
		}
	}
}

static bool is_odd(const struct step *step, bool trusted)
{
	if (G_LIKELY(step->op.stack < STACK_RESTORE && step->op.kind < OP_JUMP_INDIRECT &&
		     step->depth >= 0))
		return false;
	if (step->op.kind == OP_RETURN)
		return step->depth != 0 && step->depth != DEPTH_UNKNOWN;
	if (step->op.kind == OP_JUMP_INDIRECT &&
	    (step->op.traits & (TRAIT_RSP_BASED | TRAIT_MEMORY)) == TRAIT_RSP_BASED)
		return true;
	if (!is_counted(step->depth))
		return false;
	// GCC drops the arguments of a call by reloading a stack pointer that it had kept.
	if (step->op.stack == STACK_RELOAD || step->op.stack == STACK_RESTORE)
		return step->depth <= 0 || (!trusted && step->op.stack == STACK_RELOAD);
	return step->depth < 0 || step->op.stack == STACK_LOAD;
}

enum reason depth_measure(struct body *body)
{
	struct step *first = body_step(body, 0), *last = first + body->steps->len;
	for (uint32_t i = body->function; i != NO_FUNCTION;
	     i = body->atlas->verdicts[i].next_part) {
		bool is_last = body->atlas->verdicts[i].next_part == NO_FUNCTION;
		struct step *end = is_last ? last : first + 1;
		while (end < last && !(end->marks & STEP_FIRST))
			end++;
		bool trusted = read_unwind_data(body, i, first, end);
		if (!trusted)
			follow_instructions(body, first, end);
		for (; first < end; first++) {
			if (is_odd(first, trusted))
				return REASON_STACK;
		}
	}
	return REASON_NONE;
}
