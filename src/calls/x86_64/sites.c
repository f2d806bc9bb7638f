// Finds the places in a function that need a probe, and what each probe must take care of.
#include "calls/x86_64/body.h"

enum {
	LOOK_BACK_STEPS = 16
};

static struct site *add_site(struct body *body, const struct step *step, enum site_kind kind,
			     uint8_t care)
{
	struct site site = { .offset = step->offset, .kind = kind, .care = care };
	g_array_append_val(body->sites, site);
	return &g_array_index(body->sites, struct site, body->sites->len - 1);
}

static bool may_pass_flags(const struct body *body)
{
	return body->atlas->passes_flags || body->facts & PIECE_FLAGS_OUT;
}

// Between functions the ABI leaves flags and red zone dead, unless the code is seen to differ.
static uint8_t care_towards(const struct body *body, int64_t target)
{
	bool flags = may_pass_flags(body) || instruction_needs_flags(body->atlas->text, target);
	return (flags ? CARE_FLAGS : 0) | (body->facts & PIECE_RED_ZONE ? CARE_RED_ZONE : 0);
}

void sites_add_entry(struct body *body, enum site_kind kind)
{
	const struct step *step = body_step(body, body->entry);
	add_site(body, step, kind, care_towards(body, step->offset));
}

void sites_add_point(struct body *body, uint32_t offset)
{
	const struct step *step = body_find(body, offset);
	if (step)
		add_site(body, step, SITE_AT_POINT, CARE_FLAGS | CARE_RED_ZONE);
}

// The step that runs into this one, if it is not far from `origin`.
static const struct step *step_before(const struct step *step, const struct step *origin)
{
	if (step->marks & STEP_FIRST || origin - step >= LOOK_BACK_STEPS)
		return NULL;
	step--;
	return instruction_ends_flow(step->op) || instruction_is_call(step->op) ? NULL : step;
}

// As in `stc; ret`, whose caller may be out of sight.
static bool returns_flags(const struct step *ret)
{
	for (const struct step *step = ret; (step = step_before(step, ret));) {
		if (step->op.flags_read || step->op.flags_written)
			return step->op.traits & TRAIT_ONLY_FLAGS;
	}
	return false;
}

// As in `movslq (table, index, 4), to; add table, to; jmp *to`.
static bool is_computed(const struct step *jump)
{
	if (jump->op.traits & TRAIT_MEMORY)
		return false;
	for (const struct step *step = jump; (step = step_before(step, jump));) {
		if (step->op.first_register == jump->op.first_register &&
		    !(step->op.traits & TRAIT_ONLY_FLAGS))
			return step->op.traits & TRAIT_SUM;
	}
	return false;
}

// As in `jmp *table(, index, 8)`.
static bool jumps_by_own_table(const struct body *body, const struct step *jump)
{
	const struct atlas *atlas = body->atlas;
	const uint16_t form = TRAIT_NO_BASE | TRAIT_INDEXED;
	if ((jump->op.traits & form) != form)
		return false;
	size_t available = 0;
	const uint8_t *table = module_bytes(
		atlas->module, instruction_displacement(atlas->text, jump->offset, jump->op),
		&available);
	if (!table || available < 8)
		return false;
	int64_t first = (uint64_t)signed_field(table, 8) - atlas->text->base;
	return first != atlas->pieces[body->function].start && body_holds(body, first);
}

static bool has_labels(const struct body *body)
{
	const struct atlas *atlas = body->atlas;
	for (uint32_t i = body->function; i != NO_FUNCTION; i = atlas->verdicts[i].next_part) {
		uint32_t start = atlas->pieces[i].start + (i == body->function);
		if (bit_any(atlas->stored, start, atlas->pieces[i].end) ||
		    bit_any(atlas->taken, start, atlas->pieces[i].end))
			return true;
	}
	return body->facts & (PIECE_TABLE | PIECE_LABEL_TABLE);
}

static bool has_frame(int32_t depth)
{
	return depth != 0 && depth != DEPTH_UNKNOWN;
}

static enum reason add_indirect_jump(struct body *body, const struct step *step)
{
	if (is_computed(step))
		return body->facts & (PIECE_TABLE | PIECE_LABEL_TABLE) ? REASON_NONE :
									 REASON_COMPUTED_JUMP;
	if (has_frame(step->depth) || jumps_by_own_table(body, step))
		return REASON_NONE;
	if (has_labels(body))
		add_site(body, step, SITE_AT_UNSURE_EXIT, CARE_FLAGS | CARE_RED_ZONE);
	else
		add_site(body, step, SITE_AT_EXIT, care_towards(body, -1));
	return REASON_NONE;
}

// A jump that is never taken may be aimed at an empty label, which is at the end of some piece.
static bool is_piece_boundary(const struct atlas *atlas, int64_t target)
{
	uint32_t index = atlas_piece_at(atlas, target);
	if (index != NO_FUNCTION)
		return target == atlas->pieces[index].start;
	return !text_holds(atlas->text, target) ||
	       instruction_is_filler(instruction_decode(atlas->text, target, atlas->text->size));
}

static bool is_in_middle(const struct atlas *atlas, int64_t target)
{
	uint32_t index = atlas_piece_at(atlas, target);
	return index != NO_FUNCTION && !(atlas->functions[index].flags & FUNCTION_PLT) &&
	       target > instruction_after_endbr(atlas->text, atlas->pieces[index].start);
}

static enum reason add_direct_jump(struct body *body, const struct step *step)
{
	int64_t target = body_target(body, step);
	if (body_holds(body, target))
		return REASON_NONE;
	if (has_frame(step->depth))
		return is_piece_boundary(body->atlas, target) ? REASON_NONE : REASON_SHARED_FRAME;
	add_site(body, step, SITE_AT_EXIT, care_towards(body, target))->into_middle =
		is_in_middle(body->atlas, target);
	return REASON_NONE;
}

static bool runs_on(const struct body *body, const struct step *last)
{
	const struct step *step = last;
	while (step->op.kind == OP_NOP && !(step->marks & (STEP_FIRST | STEP_BRANCHED)))
		step--;
	if (step->op.kind != OP_PLAIN && step->op.kind != OP_BRANCH && step->op.kind != OP_NOP)
		return false;
	return !has_frame(depth_after(body, last)) &&
	       !body_holds(body, last->offset + last->op.length);
}

// Without a size, a function is taken to reach the next one that has a name.
static bool holds_other_functions(const struct body *body)
{
	const struct atlas *atlas = body->atlas;
	uint32_t start = body_step(body, body->entry)->offset + 1,
		 end = atlas->pieces[body->function].end;
	if (bit_any(atlas->called, start, end))
		return true;
	return atlas->functions[body->function].flags & FUNCTION_UNSIZED &&
	       bit_any(atlas->stored, start, end);
}

enum reason sites_add_exits(struct body *body)
{
	if (holds_other_functions(body))
		return REASON_INNER_ENTRY;
	if ((body->facts & (PIECE_LOOSE_LABEL | PIECE_LABEL_TABLE)) == PIECE_LOOSE_LABEL)
		return REASON_COMPUTED_JUMP;
	enum reason reason = REASON_NONE;
	const struct step *last = body_step(body, body->steps->len - 1);
	for (const struct step *step = body_step(body, 0); step <= last && !reason; step++) {
		bool ends_piece = step == last || step[1].marks & STEP_FIRST;
		if (step->op.kind < OP_BRANCH && !ends_piece)
			continue;
		if (step->op.kind == OP_RETURN) {
			bool flags = may_pass_flags(body) || returns_flags(step);
			add_site(body, step, SITE_AT_EXIT, flags ? CARE_FLAGS : 0);
		} else if (step->op.kind == OP_JUMP_INDIRECT) {
			reason = add_indirect_jump(body, step);
		} else if (instruction_is_direct_jump(step->op)) {
			reason = add_direct_jump(body, step);
		}
		if (ends_piece && runs_on(body, step))
			add_site(body, step, SITE_AFTER_END,
				 care_towards(body, step->offset + step->op.length));
	}
	return !reason && body->unreached ? REASON_UNREACHED : reason;
}
