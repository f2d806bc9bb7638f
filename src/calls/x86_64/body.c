#include "calls/x86_64/body.h"

enum {
	OPCODE_HLT = 0xf4 // glibc aborts by looping around one.
};

void body_init(struct body *body, struct atlas *atlas)
{
	*body = (struct body){ .atlas = atlas,
			       .steps = g_array_new(false, false, sizeof(struct step)),
			       .sites = g_array_new(false, false, sizeof(struct site)),
			       .windows = g_array_new(false, false, sizeof(struct window)) };
}

void body_clear(struct body *body)
{
	g_array_unref(body->steps);
	g_array_unref(body->sites);
	g_array_unref(body->windows);
	g_clear_pointer(&body->ways, g_array_unref);
}

bool body_holds(const struct body *body, int64_t offset)
{
	const struct atlas *atlas = body->atlas;
	for (uint32_t i = body->function; i != NO_FUNCTION; i = atlas->verdicts[i].next_part) {
		if (piece_holds(&atlas->pieces[i], offset))
			return true;
	}
	return false;
}

// Steps are in order of this: the function's own piece, then its parts by address.
static int64_t rank(const struct piece *own, int64_t offset)
{
	return piece_holds(own, offset) ? offset - TEXT_MAX_BYTES : offset;
}

struct step *body_find(const struct body *body, int64_t offset)
{
	const struct piece *own = &body->atlas->pieces[body->function];
	size_t low = 0, high = body->steps->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (rank(own, body_step(body, middle)->offset) < rank(own, offset))
			low = middle + 1;
		else
			high = middle;
	}
	if (low == body->steps->len || body_step(body, low)->offset != offset)
		return NULL;
	return body_step(body, low);
}

// Returns where the padding that begins at `start` ends.
static uint32_t skip_padding(const struct atlas *atlas, const struct piece *piece, uint32_t start)
{
	uint32_t end = start;
	while (end < piece->limit && !atlas_is_target(atlas, end)) {
		uint32_t bound = end < piece->end ? piece->end : piece->limit;
		struct instruction op = instruction_decode(atlas->text, end, bound);
		if (!instruction_is_filler(op) || atlas_is_split(atlas, end, op.length))
			break;
		end += op.length;
	}
	// Unoptimised code has a `nop` for an empty statement, which aligns nothing.
	bool aligns = end >= piece->end || (atlas->text->base + end) % 8 == 0;
	return aligns ? end : start;
}

// glibc jumps over a `lock` prefix while a process has one thread.
static bool lands_well(const struct atlas *atlas, const struct piece *piece, int64_t target)
{
	if (target < piece->start || target >= piece->end || bit_test(atlas->starts, target))
		return true;
	return bit_test(atlas->starts, target - 1) && atlas->text->bytes[target - 1] == 0xf0;
}

// `pinned` and `branched` have a bit for each byte from the instruction's first on.
static uint8_t marks_of(const struct instruction *op, uint32_t pinned, uint32_t branched)
{
	uint8_t marks = op->traits & TRAIT_FIXED ? STEP_FIXED : 0;
	uint32_t targets = (pinned | branched) & ((1U << op->length) - 1);
	if (!targets)
		return marks;
	return marks | (pinned & 1 ? STEP_PINNED : 0) | (branched & 1 ? STEP_BRANCHED : 0) |
	       (targets > 1 ? STEP_FIXED : 0);
}

// Fills in steps up to the next that may end the flow, and returns the last of them.
static struct step *decode_run(const struct atlas *atlas, const struct piece *piece,
			       uint32_t offset, const uint16_t *shape, struct step *step)
{
	const bitmap *pinned = atlas->pinned, *branched = atlas->branched;
	const uint32_t end = piece->end;
	for (;; step++, shape++) {
		const struct instruction *op = &instruction_trie.shapes[*shape];
		if (G_LIKELY(*shape)) {
			step->op = *op;
		} else {
			step->op = instruction_decode(atlas->text, offset, end);
			op = &step->op;
		}
		step->offset = offset;
		step->depth = 0;
		step->padding = 0;
		step->marks = marks_of(op, bits_from(pinned, offset), bits_from(branched, offset));
		offset += op->length;
		if (op->kind >= OP_BRANCH || offset >= end)
			return step;
	}
}

// Returns whether a known path leads to the last step, given whether one does to the first.
static bool follow_reach(struct body *body, const struct step *first, const struct step *last,
			 bool reached)
{
	for (const struct step *step = first; !reached && step <= last; step++) {
		reached = step->marks & (STEP_PINNED | STEP_BRANCHED);
		if (!reached && !instruction_is_filler(step->op) && step->op.kind != OP_HALT)
			body->unreached = true;
	}
	return reached;
}

static bool decode_piece(struct body *body, const struct piece *piece)
{
	const struct atlas *atlas = body->atlas;
	size_t count = body->steps->len;
	g_array_set_size(body->steps, count + piece->end - piece->start);
	struct step *head = body_step(body, count), *next = head;
	bool reached = true;
	const uint16_t *shape = piece->shapes;
	for (uint32_t offset = piece->start; offset < piece->end;) {
		struct step *last = decode_run(atlas, piece, offset, shape, next);
		if (instruction_is_direct_jump(last->op) &&
		    !lands_well(atlas, piece, body_target(body, last)))
			return false;
		reached = follow_reach(body, next, last, reached);
		shape += last + 1 - next;
		next = last + 1;
		offset = last->offset + last->op.length;
		if (instruction_ends_flow(last->op)) {
			// A handler may resume after a trapping instruction.
			bool halts = last->op.kind == OP_HALT;
			uint32_t end = halts ? offset : skip_padding(atlas, piece, offset);
			last->padding = MIN(end - offset, UINT8_MAX);
			for (; offset < end; offset++)
				shape += bit_test(atlas->starts, offset);
			reached &= halts && atlas->text->bytes[offset - 1] == OPCODE_HLT;
		}
	}
	head->marks |= STEP_FIRST;
	g_array_set_size(body->steps, count + (next - head));
	return true;
}

enum reason body_decode(struct body *body, uint32_t function)
{
	const struct atlas *atlas = body->atlas;
	body->function = function;
	body->facts = atlas->pieces[function].facts;
	body->unreached = false;
	g_array_set_size(body->steps, 0);
	for (uint32_t i = function; i != NO_FUNCTION; i = atlas->verdicts[i].next_part) {
		const struct piece *piece = &atlas->pieces[i];
		size_t first = body->steps->len;
		if (piece->facts & PIECE_BROKEN || !decode_piece(body, piece))
			return REASON_UNDECODABLE;
		if (i != function && !(body->facts & PIECE_TABLE) &&
		    !bit_test(atlas->stored, piece->start) && !bit_test(atlas->taken, piece->start))
			body_step(body, first)->marks |= STEP_OPENS_PART;
	}
	body->entry = body_step(body, 0)->op.kind == OP_ENDBR;
	if (body->entry &&
	    (body->steps->len == 1 || body_step(body, body->entry)->marks & STEP_FIRST))
		return REASON_NO_ROOM_AT_ENTRY;
	return REASON_NONE;
}
