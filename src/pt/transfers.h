// Control that moves between functions other than by a call and its return.
//
// A jump to a function's first byte is a tail call. A jump or a stray return into the middle of
// one lands in an open frame of it, if there is one; or else it leaves for another stack.
#pragma once

#include "pt/flow.h"

static inline struct frame flow_frame(struct flow *flow, const struct branch *branch)
{
	struct place *place = branch->place;
	return (struct frame){
		.callee = place->role == ROLE_STUB ? NO_CALLEE : place_callee(place, flow->callees),
		.role = place->role,
		.in_kernel = address_in_kernel(branch->address),
	};
}

static inline bool branch_at_entry(const struct branch *branch)
{
	return branch->address == branch->place->entry && branch->place->role != ROLE_PART;
}

static inline void frames_enter(struct frames *frames, struct frame frame, uint8_t flags)
{
	if (G_UNLIKELY(frame.role == ROLE_SETJMP) && frames->depth)
		frames_top(frames)->setjmp_address = frame.return_address;
	frames_push(frames, frame, flags);
}

// Begins a stack at the target. The others need one that is not empty.
void transfer_start(struct flow *flow, const struct branch *branch);
void transfer_jump(struct flow *flow, const struct branch *branch);
// A return that does not go where the innermost call came from, or that switches stacks.
void transfer_return(struct flow *flow, const struct branch *branch);
// Control has come to the middle of a function.
void transfer_land(struct flow *flow, const struct branch *branch);
// Whether the target lies in an open frame.
bool transfer_finds_frame(struct flow *flow, const struct branch *branch);
