// Covers the sites of a function with windows, at the least cost.
//
// This is a shortest path over the steps. A window may hold a branch target of the function's own
// if every branch to it is moved as well, and so can be aimed at the trampoline. Those branches
// become sites in their turn, and the search runs again.
//
// Any set of whole pages may be patched at one time, so a window's jump lies in one page, and the
// windows of the branches into it begin in the same page.
#include "calls/x86_64/body.h"

enum {
	COST_STEP = 1,
	COST_BRANCH = 3,
	COST_HARD = 8, // A thread that is stopped there cannot be brought out of the trampoline.
	COST_WINDOW = 20,
	COST_HOP = 30,
	COST_REDIRECT = 50,
	COST_CALL = 60,
	NO_WAY = INT32_MAX,

	LEAD_STEPS = 7, // How far from a site a window may begin, or reach for the next.
	MAX_ROUNDS = 12,
	NEEDED = STEP_SITE | STEP_LOOP | STEP_SOURCE,
};

// The best way to deal with all steps before one.
struct way {
	int32_t cost;
	uint32_t from; // Where the window that ends here begins, or else where the last one ends.
	uint8_t kind;
	bool is_window;
	uint8_t until_needed; // Steps from this one to the next that needs a window.
};

struct cover {
	struct body *body;
	const struct text *text;
	const bitmap *no_hops;
	struct step *steps;
	struct way *ways;
	size_t count;
	size_t reach; // No window so far ends after this way.
	bool loops;
};

static void offer(struct cover *cover, size_t first, size_t last, enum window_kind kind, int cost)
{
	struct way *way = &cover->ways[last + 1];
	cover->reach = MAX(cover->reach, last + 1);
	cost += cover->ways[first].cost + COST_WINDOW;
	if (cost < way->cost)
		*way = (struct way){ cost, first, kind, true, way->until_needed };
}

static bool fits_page(const struct cover *cover, const struct step *head, uint32_t bytes)
{
	return text_same_page(cover->text, head->offset, head->offset + bytes - 1);
}

// The window becomes a call, so a return address is pushed early, and must be wanted in the end.
static bool can_end_in_call(const struct cover *cover, size_t first, size_t last, uint32_t length)
{
	const struct step *head = &cover->steps[first], *call = &cover->steps[last];
	if (length < JUMP_BYTES || length > CALL_WINDOW_MAX_BYTES ||
	    !fits_page(cover, head, length) || cover->body->facts & PIECE_RED_ZONE ||
	    (cover->loops && first == cover->body->entry) || call->op.traits & TRAIT_RSP_BASED ||
	    (call->op.traits & (TRAIT_MEMORY | TRAIT_RIP_BASED)) == TRAIT_MEMORY)
		return false;
	for (const struct step *step = head; step < call; step++) {
		if (step->op.kind == OP_BRANCH || instruction_ends_flow(step->op) ||
		    step[1].marks & STEP_BRANCHED)
			return false;
	}
	return true;
}

static bool can_be_bypassed(const struct step *head)
{
	if (head->marks & STEP_OPENS_PART)
		return true;
	if ((head->marks & (STEP_PINNED | STEP_BRANCHED)) != STEP_BRANCHED)
		return false;
	// A call that is made with a frame never returns to a place that has none.
	const struct step *before = head - 1;
	return instruction_ends_flow(before->op) ||
	       (instruction_is_call(before->op) && before->depth > 0 && head->depth == 0);
}

// Returns whether the window has room for the long jump.
static bool offer_kinds(struct cover *cover, size_t first, size_t last, uint32_t length, int cost)
{
	const struct step *head = &cover->steps[first];
	uint32_t room = length + cover->steps[last].padding;
	if (room >= JUMP_BYTES && fits_page(cover, head, JUMP_BYTES)) {
		offer(cover, first, last, WINDOW_JUMP, cost);
		return true;
	}
	if (room >= HOP_BYTES && fits_page(cover, head, HOP_BYTES) && cover->no_hops &&
	    !bit_test(cover->no_hops, head->offset))
		offer(cover, first, last, WINDOW_HOP, cost + COST_HOP);
	else if (can_be_bypassed(head))
		offer(cover, first, last, WINDOW_BYPASSED, cost + COST_REDIRECT);
	return false;
}

static bool can_follow(const struct step *step)
{
	if (step->marks & (STEP_FIRST | STEP_PINNED) || step[-1].padding)
		return false;
	return step->marks & STEP_BRANCHED || !instruction_ends_flow(step[-1].op);
}

static void offer_windows_from(struct cover *cover, size_t first)
{
	const struct step *head = &cover->steps[first];
	uint32_t length = 0;
	int cost = 0;
	bool useful = false;
	for (size_t last = first; last < cover->count; last++) {
		const struct step *step = &cover->steps[last];
		length += step->op.length;
		if (step->marks & STEP_FIXED || length > WINDOW_MAX_BYTES ||
		    (step != head && !can_follow(step)) ||
		    (step->marks & STEP_SOURCE &&
		     !text_same_page(cover->text, head->offset, step->offset)))
			return;
		useful |= (step->marks & NEEDED) != 0;
		cost += step->op.traits & TRAIT_HARD ? COST_HARD :
			step->op.kind == OP_BRANCH   ? COST_BRANCH :
						       COST_STEP;
		if (step != head && step->marks & STEP_BRANCHED)
			cost += COST_REDIRECT;
		if (instruction_is_call(step->op)) {
			if (useful && can_end_in_call(cover, first, last, length))
				offer(cover, first, last, WINDOW_CALL, cost + COST_CALL);
			return;
		}
		if (useful && offer_kinds(cover, first, last, length, cost) &&
		    cover->ways[last + 1].until_needed > LEAD_STEPS)
			return;
	}
}

// Returns the first step that no window can hold, or NULL.
static struct step *find_path(struct cover *cover)
{
	struct way *ways = cover->ways;
	ways[cover->count] = (struct way){ .cost = NO_WAY, .until_needed = UINT8_MAX };
	uint32_t distance = UINT8_MAX;
	const struct step *steps = cover->steps;
	for (size_t i = cover->count; i-- > 0;) {
		distance = steps[i].marks & NEEDED ? 0 : distance + 1;
		ways[i] = (struct way){ .cost = NO_WAY, .until_needed = MIN(distance, UINT8_MAX) };
	}
	ways[0].cost = 0;
	cover->reach = 0;
	size_t furthest = 0;
	for (size_t i = 0, next; i < cover->count; i = next) {
		next = i + 1;
		if (ways[i].cost == NO_WAY)
			continue;
		furthest = i;
		// Far from every site there is nothing to choose.
		if (i >= cover->reach && ways[i].until_needed > LEAD_STEPS)
			next = MIN(i + ways[i].until_needed - LEAD_STEPS, cover->count);
		if (ways[i].until_needed && ways[i].cost <= ways[next].cost) {
			ways[next].cost = ways[i].cost;
			ways[next].from = ways[i].is_window ? i : ways[i].from;
			ways[next].is_window = false;
		}
		if (ways[i].until_needed <= LEAD_STEPS)
			offer_windows_from(cover, i);
	}
	return ways[cover->count].cost == NO_WAY ? &cover->steps[furthest] : NULL;
}

static struct step *own_target(const struct cover *cover, const struct step *step)
{
	if (!instruction_is_direct_jump(step->op))
		return NULL;
	return body_find(cover->body, body_target(cover->body, step));
}

// Demands a window for each branch to `target`, or pins it if one could not have it. Returns
// whether that changed anything.
static bool demand_sources(struct cover *cover, const struct step *head, struct step *target,
			   bool overwritten)
{
	bool changed = false;
	for (struct step *step = cover->steps, *end = step + cover->count; step < end; step++) {
		if (!instruction_is_direct_jump(step->op) ||
		    body_target(cover->body, step) != target->offset)
			continue;
		if (overwritten && !text_same_page(cover->text, head->offset, step->offset)) {
			target->marks |= STEP_PINNED;
			return true;
		}
		changed |= !(step->marks & STEP_SOURCE);
		step->marks |= STEP_SOURCE;
	}
	return changed;
}

// Lists the windows of the path, last first. Returns whether they hold all that they need to.
static bool take_path(struct cover *cover)
{
	struct body *body = cover->body;
	g_array_set_size(body->windows, 0);
	bool complete = true;
	for (size_t end = cover->count; end; end = cover->ways[end].from) {
		const struct way *way = &cover->ways[end];
		if (!way->is_window)
			continue;
		struct step *head = &cover->steps[way->from], *last = &cover->steps[end - 1];
		struct window window = { .offset = head->offset,
					 .function = body->function,
					 .host = NO_FUNCTION,
					 .length = last->offset + last->op.length - head->offset,
					 .kind = way->kind };
		g_array_append_val(body->windows, window);
		bool overwritten = way->kind != WINDOW_BYPASSED;
		for (struct step *step = head + overwritten; step <= last; step++) {
			if (step->marks & (STEP_BRANCHED | STEP_OPENS_PART) &&
			    demand_sources(cover, head, step, overwritten))
				complete = false;
		}
	}
	return complete;
}

// A branch that has no room: gives up on moving its target.
static void release_sources(struct cover *cover, const struct step *branch)
{
	struct step *target = own_target(cover, branch);
	target->marks = (target->marks & ~STEP_OPENS_PART) | STEP_PINNED;
	for (size_t i = 0; i < cover->count; i++) {
		struct step *step = &cover->steps[i];
		if (step->marks & STEP_SOURCE && own_target(cover, step) == target)
			step->marks &= ~STEP_SOURCE;
	}
}

static void mark_needs(struct cover *cover)
{
	const struct body *body = cover->body;
	const struct step *entry = &cover->steps[body->entry];
	for (struct step *step = cover->steps, *end = step + cover->count; step < end; step++) {
		step->marks &= ~NEEDED;
		if (!instruction_is_direct_jump(step->op))
			continue;
		int64_t target = body_target(body, step);
		if (target == cover->steps[0].offset || target == entry->offset) {
			step->marks |= STEP_LOOP;
			cover->loops = true;
		}
	}
	for (size_t i = 0; i < body->sites->len; i++)
		body_find(body, g_array_index(body->sites, struct site, i).offset)->marks |=
			STEP_SITE;
}

const struct step *cover_sites(struct body *body, const bitmap *no_hops)
{
	if (!body->ways)
		body->ways = g_array_new(false, false, sizeof(struct way));
	g_array_set_size(body->ways, body->steps->len + 1);
	struct cover cover = { .body = body,
			       .text = body->atlas->text,
			       .no_hops = no_hops,
			       .steps = body_step(body, 0),
			       .ways = (struct way *)body->ways->data,
			       .count = body->steps->len };
	mark_needs(&cover);
	for (int round = 0; round < MAX_ROUNDS; round++) {
		const struct step *stuck = find_path(&cover);
		if (stuck && (stuck->marks & NEEDED) != STEP_SOURCE)
			return stuck;
		if (stuck)
			release_sources(&cover, stuck);
		else if (take_path(&cover))
			return NULL;
	}
	return &cover.steps[body->entry];
}
