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
struct choice {
	int32_t cost;
	uint32_t from; // The step where the last window begins, or the step before.
	uint8_t kind;
	bool is_window;
	uint8_t until_needed; // Steps from this one to the next that needs a window.
};

struct search {
	struct body *body;
	const struct text *text;
	const bitmap *no_hops;
	struct step *steps;
	struct choice *choices;
	size_t count;
	bool loops;
};

static void offer(struct search *search, size_t first, size_t last, enum window_kind kind, int cost)
{
	struct choice *choice = &search->choices[last + 1];
	cost += search->choices[first].cost + COST_WINDOW;
	if (cost < choice->cost)
		*choice = (struct choice){ cost, first, kind, true, choice->until_needed };
}

static bool fits_page(const struct search *search, const struct step *head, uint32_t bytes)
{
	return text_same_page(search->text, head->offset, head->offset + bytes - 1);
}

// The window becomes a call, so a return address is pushed early, and must be wanted in the end.
static bool can_end_in_call(const struct search *search, size_t first, size_t last, uint32_t length)
{
	const struct step *head = &search->steps[first], *call = &search->steps[last];
	if (length < JUMP_BYTES || length > CALL_WINDOW_MAX_BYTES ||
	    !fits_page(search, head, length) || search->body->facts & PIECE_RED_ZONE ||
	    (search->loops && first == search->body->entry) || call->op.traits & TRAIT_RSP_BASED ||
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
static bool offer_kinds(struct search *search, size_t first, size_t last, uint32_t length, int cost)
{
	const struct step *head = &search->steps[first];
	uint32_t room = length + search->steps[last].padding;
	if (room >= JUMP_BYTES && fits_page(search, head, JUMP_BYTES)) {
		offer(search, first, last, WINDOW_JUMP, cost);
		return true;
	}
	if (room >= HOP_BYTES && fits_page(search, head, HOP_BYTES) && search->no_hops &&
	    !bit_test(search->no_hops, head->offset))
		offer(search, first, last, WINDOW_HOP, cost + COST_HOP);
	else if (can_be_bypassed(head))
		offer(search, first, last, WINDOW_BYPASSED, cost + COST_REDIRECT);
	return false;
}

static bool can_follow(const struct step *step)
{
	if (step->marks & (STEP_FIRST | STEP_PINNED) || step[-1].padding)
		return false;
	return step->marks & STEP_BRANCHED || !instruction_ends_flow(step[-1].op);
}

static void offer_windows_from(struct search *search, size_t first)
{
	const struct step *head = &search->steps[first];
	uint32_t length = 0;
	int cost = 0;
	bool useful = false;
	for (size_t last = first; last < search->count; last++) {
		const struct step *step = &search->steps[last];
		length += step->op.length;
		if (step->marks & STEP_FIXED || length > WINDOW_MAX_BYTES ||
		    (step != head && !can_follow(step)) ||
		    (step->marks & STEP_SOURCE &&
		     !text_same_page(search->text, head->offset, step->offset)))
			return;
		useful |= (step->marks & NEEDED) != 0;
		cost += step->op.traits & TRAIT_HARD ? COST_HARD :
			step->op.kind == OP_BRANCH   ? COST_BRANCH :
						       COST_STEP;
		if (step != head && step->marks & STEP_BRANCHED)
			cost += COST_REDIRECT;
		if (instruction_is_call(step->op)) {
			if (useful && can_end_in_call(search, first, last, length))
				offer(search, first, last, WINDOW_CALL, cost + COST_CALL);
			return;
		}
		if (useful && offer_kinds(search, first, last, length, cost) &&
		    search->choices[last + 1].until_needed > LEAD_STEPS)
			return;
	}
}

// Returns the first step that no window can hold, or NULL.
static struct step *find_path(struct search *search)
{
	struct choice *choices = search->choices;
	choices[search->count] = (struct choice){ .cost = NO_WAY, .until_needed = UINT8_MAX };
	for (size_t i = search->count; i-- > 0;) {
		uint8_t distance = MIN(choices[i + 1].until_needed + 1, UINT8_MAX);
		choices[i] =
			(struct choice){ .cost = NO_WAY,
					 .until_needed =
						 search->steps[i].marks & NEEDED ? 0 : distance };
	}
	choices[0].cost = 0;
	size_t furthest = 0;
	for (size_t i = 0; i < search->count; i++) {
		if (choices[i].cost == NO_WAY)
			continue;
		furthest = i;
		if (choices[i].until_needed && choices[i].cost <= choices[i + 1].cost) {
			choices[i + 1].cost = choices[i].cost;
			choices[i + 1].from = i;
			choices[i + 1].is_window = false;
		}
		if (choices[i].until_needed <= LEAD_STEPS)
			offer_windows_from(search, i);
	}
	return choices[search->count].cost == NO_WAY ? &search->steps[furthest] : NULL;
}

static struct step *own_target(const struct search *search, const struct step *step)
{
	if (!instruction_is_direct_jump(step->op))
		return NULL;
	return body_find(search->body, body_target(search->body, step));
}

// Demands a window for each branch to `target`, or pins it if one could not have it. Returns
// whether that changed anything.
static bool demand_sources(struct search *search, const struct step *head, struct step *target,
			   bool overwritten)
{
	bool changed = false;
	for (size_t i = 0; i < search->count; i++) {
		struct step *step = &search->steps[i];
		if (!instruction_is_direct_jump(step->op) ||
		    body_target(search->body, step) != target->offset)
			continue;
		if (overwritten && !text_same_page(search->text, head->offset, step->offset)) {
			target->marks |= STEP_PINNED;
			return true;
		}
		changed |= !(step->marks & STEP_SOURCE);
		step->marks |= STEP_SOURCE;
	}
	return changed;
}

// Lists the windows of the path, last first. Returns whether they hold all that they need to.
static bool take_path(struct search *search)
{
	struct body *body = search->body;
	g_array_set_size(body->windows, 0);
	bool complete = true;
	for (size_t end = search->count; end; end = search->choices[end].from) {
		const struct choice *choice = &search->choices[end];
		if (!choice->is_window)
			continue;
		struct step *head = &search->steps[choice->from], *last = &search->steps[end - 1];
		struct window window = { .offset = head->offset,
					 .function = body->function,
					 .host = NO_FUNCTION,
					 .length = last->offset + last->op.length - head->offset,
					 .kind = choice->kind };
		g_array_append_val(body->windows, window);
		bool overwritten = choice->kind != WINDOW_BYPASSED;
		for (struct step *step = head + overwritten; step <= last; step++) {
			if (step->marks & (STEP_BRANCHED | STEP_OPENS_PART) &&
			    demand_sources(search, head, step, overwritten))
				complete = false;
		}
	}
	return complete;
}

// A branch that has no room: gives up on moving its target.
static void release_sources(struct search *search, const struct step *branch)
{
	struct step *target = own_target(search, branch);
	target->marks = (target->marks & ~STEP_OPENS_PART) | STEP_PINNED;
	for (size_t i = 0; i < search->count; i++) {
		struct step *step = &search->steps[i];
		if (step->marks & STEP_SOURCE && own_target(search, step) == target)
			step->marks &= ~STEP_SOURCE;
	}
}

static void mark_needs(struct search *search)
{
	const struct body *body = search->body;
	const struct step *entry = &search->steps[body->entry];
	for (size_t i = 0; i < search->count; i++) {
		struct step *step = &search->steps[i];
		step->marks &= ~NEEDED;
		if (!instruction_is_direct_jump(step->op))
			continue;
		int64_t target = body_target(body, step);
		if (target == search->steps[0].offset || target == entry->offset) {
			step->marks |= STEP_LOOP;
			search->loops = true;
		}
	}
	for (size_t i = 0; i < body->sites->len; i++)
		body_find(body, g_array_index(body->sites, struct site, i).offset)->marks |=
			STEP_SITE;
}

const struct step *cover_sites(struct body *body, const bitmap *no_hops)
{
	if (!body->choices)
		body->choices = g_array_new(false, false, sizeof(struct choice));
	g_array_set_size(body->choices, body->steps->len + 1);
	struct search search = { .body = body,
				 .text = body->atlas->text,
				 .no_hops = no_hops,
				 .steps = body_step(body, 0),
				 .choices = (struct choice *)body->choices->data,
				 .count = body->steps->len };
	mark_needs(&search);
	for (int round = 0; round < MAX_ROUNDS; round++) {
		const struct step *stuck = find_path(&search);
		if (stuck && (stuck->marks & NEEDED) != STEP_SOURCE)
			return stuck;
		if (stuck)
			release_sources(&search, stuck);
		else if (take_path(&search))
			return NULL;
	}
	return &search.steps[body->entry];
}
