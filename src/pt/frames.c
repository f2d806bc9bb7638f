#include "pt/frames.h"

#include <string.h>

enum {
	MAX_PARKED = 1024, // Different stacks. The oldest is forgotten.
	MAX_PARKED_DEPTH = 1024,
};

struct parked {
	int32_t pid;
	uint32_t copies;
	uint64_t since; // On the parking's clock.
	size_t depth;
	struct frame frames[]; // The innermost first: the one that switched.
};

struct parking {
	GPtrArray *stacks;
	uint64_t clock;
};

struct parking *parking_new(void)
{
	struct parking *parking = g_new0(struct parking, 1);
	parking->stacks = g_ptr_array_new_with_free_func(g_free);
	return parking;
}

void parking_free(struct parking *parking)
{
	if (!parking)
		return;
	g_ptr_array_unref(parking->stacks);
	g_free(parking);
}

void frames_init(struct frames *frames, int32_t pid, uint32_t slack, struct parking *parking,
		 struct step_spool *spool)
{
	*frames = (struct frames){
		.pid = pid,
		.slack = slack,
		.parking = parking,
		.trail = g_array_new(false, false, sizeof(uint64_t)),
	};
	timeline_init(&frames->timeline, spool);
}

void frames_clear(struct frames *frames)
{
	timeline_clear(&frames->timeline);
	g_array_unref(frames->trail);
	g_free(frames->open);
}

void frames_grow(struct frames *frames)
{
	frames->capacity = MAX(2 * frames->capacity, 64);
	frames->open = g_renew(struct frame, frames->open, frames->capacity);
}

void frames_unwind(struct frames *frames, size_t depth)
{
	for (uint8_t flags = 0; frames->depth > depth; flags = EVENT_INFERRED)
		frames_pop(frames, flags);
}

void frames_birth(struct frames *frames)
{
	g_array_set_size(frames->trail, 0);
	frames->first_root = timeline_add_birth(&frames->timeline);
}

static void insert_root(struct frames *frames, struct frame frame, uint8_t flags)
{
	if (frames->depth == frames->capacity)
		frames_grow(frames);
	memmove(frames->open + 1, frames->open, frames->depth++ * sizeof(frame));
	frames->open[0] = frame;
	if (frame.callee != NO_CALLEE)
		timeline_add_root(&frames->timeline, frame.callee, flags);
}

void frames_add_root(struct frames *frames, struct frame frame, uint64_t returned_to)
{
	if (frames->trail->len && returned_to && frame.callee != NO_CALLEE)
		g_array_append_val(frames->trail, returned_to);
	else
		g_array_set_size(frames->trail, 0);
	insert_root(frames, frame, EVENT_INFERRED);
}

void frames_resume(struct frames *frames, struct frame frame, uint64_t address)
{
	frames_birth(frames);
	insert_root(frames, frame, EVENT_INFERRED);
	if (frame.callee != NO_CALLEE)
		g_array_append_val(frames->trail, address);
	frames->parked_before = frames->parking->clock;
}

static bool follows_trail(const struct frames *frames, const struct parked *parked)
{
	if (parked->pid != frames->pid || parked->since >= frames->parked_before)
		return false;
	for (size_t i = 0; i < MIN(frames->trail->len, parked->depth); i++) {
		const struct frame *frame = &parked->frames[i];
		if (i && !frame->return_address)
			break;
		if (!frame_returns_to(frame, g_array_index(frames->trail, uint64_t, i),
				      frames->slack))
			return false;
	}
	return true;
}

// How many frames two stacks share, counting from the innermost.
static size_t shared_depth(const struct parked *a, const struct parked *b)
{
	size_t depth = 1;
	while (depth < MIN(a->depth, b->depth) &&
	       a->frames[depth - 1].return_address == b->frames[depth - 1].return_address)
		depth++;
	return depth;
}

// Gives a resumed stack what the parked ones tell of it, just before it closes.
static void recognise(struct frames *frames)
{
	size_t found = frames->trail->len;
	GPtrArray *stacks = frames->parking->stacks;
	struct parked *match = NULL;
	size_t matches = 0, depth = 0;
	for (size_t i = 0; found && i < stacks->len; i++) {
		struct parked *parked = stacks->pdata[i];
		if (!follows_trail(frames, parked))
			continue;
		depth = matches++ ? MIN(depth, shared_depth(match, parked)) : parked->depth;
		match = parked;
	}
	g_array_set_size(frames->trail, 0);
	if (!match)
		return;
	struct root *roots =
		&g_array_index(frames->timeline.roots, struct root, frames->first_root);
	for (size_t i = 0; i < found && i + 1 < depth; i++)
		roots[i].flags = EVENT_CONTINUED;
	for (size_t i = found + 1; i < depth && frames->depth; i++) {
		frames->open[0].return_address = match->frames[i - 1].return_address;
		struct frame caller = match->frames[i];
		caller.return_address = 0;
		insert_root(frames, caller, EVENT_CONTINUED);
	}
	if (matches == 1 && !--match->copies)
		g_ptr_array_remove(stacks, match);
}

void frames_abandon(struct frames *frames, uint8_t flags)
{
	recognise(frames);
	while (frames->depth)
		frames_pop(frames, flags);
}

static void remember(struct frames *frames)
{
	size_t depth = MIN(frames->depth, MAX_PARKED_DEPTH);
	g_autofree struct parked *parked = g_malloc(sizeof(*parked) + depth * sizeof(struct frame));
	*parked = (struct parked){ frames->pid, 1, frames->parking->clock++, depth };
	for (size_t i = 0; i < depth; i++)
		parked->frames[i] = frames->open[frames->depth - 1 - i];
	GPtrArray *stacks = frames->parking->stacks;
	for (size_t i = 0; i < stacks->len; i++) {
		struct parked *twin = stacks->pdata[i];
		if (twin->pid == parked->pid && twin->depth == depth &&
		    shared_depth(twin, parked) == depth) {
			twin->copies++;
			return;
		}
	}
	if (stacks->len == MAX_PARKED)
		g_ptr_array_remove_index(stacks, 0);
	g_ptr_array_add(stacks, g_steal_pointer(&parked));
}

void frames_park(struct frames *frames, size_t index)
{
	frames_unwind(frames, index + 1);
	recognise(frames);
	remember(frames);
	frames_pop(frames, 0);
	while (frames->depth)
		frames_pop(frames, EVENT_CONTINUED);
}

bool frames_parked_at(const struct frames *frames, uint64_t address)
{
	const GPtrArray *stacks = frames->parking->stacks;
	for (size_t i = 0; i < stacks->len; i++) {
		const struct parked *parked = stacks->pdata[i];
		if (parked->pid == frames->pid &&
		    frame_returns_to(&parked->frames[0], address, frames->slack))
			return true;
	}
	return false;
}
