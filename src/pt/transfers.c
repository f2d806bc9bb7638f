#include "pt/transfers.h"

#define NOT_FOUND SIZE_MAX

// The target takes the place of the innermost frame, and will return where that would have.
static void replace_top(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame frame = flow_frame(flow, branch);
	frame.return_address = frames_top(frames)->return_address;
	frame.kind = frames_top(frames)->kind;
	frames_pop(frames, 0);
	frames_enter(frames, frame, 0);
}

void transfer_start(struct flow *flow, const struct branch *branch)
{
	flow->in_gap = false;
	frames_birth(&flow->frames);
	if (branch->kind != BRANCH_SYNC && branch_at_entry(branch) &&
	    branch->place->role != ROLE_NAMELESS)
		frames_push(&flow->frames, flow_frame(flow, branch), 0);
	else
		frames_add_root(&flow->frames, flow_frame(flow, branch), 0);
}

// No search passes an entry into the kernel: only leaving the kernel closes that.
static size_t search_floor(const struct frames *frames)
{
	if (!frames->open[frames->depth - 1].in_kernel)
		return 0;
	for (size_t i = frames->depth; i-- > 0;)
		if (frames->open[i].kind == FRAME_KERNEL_ENTRY)
			return i;
	return 0;
}

static size_t find_role(const struct frames *frames, enum place_role role)
{
	for (size_t i = frames->depth; i-- > 0;)
		if (frames->open[i].role == role)
			return i;
	return NOT_FOUND;
}

static bool lands_here(const struct branch *branch, uint64_t return_address)
{
	const GArray *landings = branch->place->landings;
	for (size_t i = 0; landings && i < landings->len; i++) {
		const struct landing *landing = &g_array_index(landings, struct landing, i);
		if (landing->pad == branch->address && return_address > landing->start &&
		    return_address <= landing->end)
			return true;
	}
	return false;
}

// The open frame that the target lies in: one that waits for control at that very address if
// there is such, or else the innermost of the function. Frames from `end` on are passed over.
static size_t find_landing(struct flow *flow, const struct branch *branch, size_t end)
{
	const struct frames *frames = &flow->frames;
	uint32_t callee = flow_frame(flow, branch).callee;
	size_t by_name = NOT_FOUND;
	for (size_t i = end, floor = search_floor(frames); i-- > floor;) {
		const struct frame *frame = &frames->open[i];
		if (frame->setjmp_address &&
		    branch->address - frame->setjmp_address <= frames->slack)
			return i;
		if (i + 1 < frames->depth &&
		    (frame_returns_to(frame + 1, branch->address, frames->slack) ||
		     lands_here(branch, frame[1].return_address)))
			return i;
		if (by_name == NOT_FOUND && frame->callee == callee && callee != NO_CALLEE)
			by_name = i;
	}
	return by_name;
}

bool transfer_finds_frame(struct flow *flow, const struct branch *branch)
{
	return find_landing(flow, branch, flow->frames.depth) != NOT_FOUND;
}

static void switch_stacks(struct flow *flow, const struct branch *branch, size_t switcher)
{
	frames_park(&flow->frames, switcher);
	if (branch_at_entry(branch))
		transfer_start(flow, branch);
	else
		frames_resume(&flow->frames, flow_frame(flow, branch), branch->address);
}

// Handles leaving a function that is known to switch stacks.
static bool leave_switcher(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	size_t top = frames->depth - 1;
	if (frames->open[top].role == ROLE_GO_RESUME) {
		// Growing a stack and recovering from a panic go back without the scheduler.
		if (find_role(frames, ROLE_GO_EXECUTE) == NOT_FOUND && !branch_at_entry(branch) &&
		    find_landing(flow, branch, top) != NOT_FOUND)
			return false;
		top = MIN(top, find_role(frames, ROLE_GO_PARK));
	} else if (frames->open[top].role != ROLE_SWITCH) {
		return false;
	}
	switch_stacks(flow, branch, top);
	return true;
}

void transfer_land(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame top = *frames_top(frames);
	bool returned = branch->kind == BRANCH_RETURN;
	size_t index = find_landing(flow, branch, frames->depth - returned);
	// Text may lack the line of the call that a return ends.
	if (index == NOT_FOUND && top.return_address &&
	    top.callee == flow_frame(flow, branch).callee)
		return;
	if (index != NOT_FOUND) {
		frames_unwind(frames, index + 1);
	} else if (top.role == ROLE_UNWIND || (returned && frames->depth == 1)) {
		frames_unwind(frames, 0);
		frames_add_root(frames, flow_frame(flow, branch),
				top.role == ROLE_UNWIND ? 0 : branch->address);
	} else if (!top.in_kernel &&
		   (returned ? top.return_address : frames_parked_at(frames, branch->address))) {
		switch_stacks(flow, branch, frames->depth - 1);
	} else if (returned) {
		// The kernel stops and starts tracing in different functions of its scheduler.
		struct frame frame = flow_frame(flow, branch);
		if (top.kind == FRAME_KERNEL_ENTRY) {
			frame.kind = top.kind;
			frame.return_address = top.return_address;
		}
		frames_pop(frames, 0);
		frames_push(frames, frame, EVENT_INFERRED);
	} else if (branch->place->role != ROLE_PART) {
		replace_top(flow, branch);
	}
}

void transfer_jump(struct flow *flow, const struct branch *branch)
{
	struct frame *top = frames_top(&flow->frames);
	uint8_t role = branch->place->role;
	bool direct = branch->kind == BRANCH_JUMP, at_entry = branch_at_entry(branch);
	if (role == ROLE_STUB || role == ROLE_NAMELESS) {
		if (top->role != role)
			replace_top(flow, branch);
		return;
	}
	if (top->callee == flow_frame(flow, branch).callee)
		return; // A loop, even if it goes to the first byte.
	bool passes_switch_on = at_entry && role >= ROLE_SWITCH;
	if (!direct && !passes_switch_on && leave_switcher(flow, branch))
		return;
	if (at_entry || (direct && role != ROLE_PART))
		replace_top(flow, branch);
	else if (!direct &&
		 top->role != ROLE_STUB) // perf names a PLT's header after its neighbour.
		transfer_land(flow, branch);
}

void transfer_return(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame top = *frames_top(frames);
	if (leave_switcher(flow, branch))
		return;
	if (top.kind == FRAME_SIGNAL) {
		frames_pop(frames, 0);
		top.callee = NO_CALLEE;
		frames_push(frames, top, 0);
	} else if (top.role == ROLE_STUB && frames->depth > 1 && branch_at_entry(branch)) {
		frames_pop(frames, 0); // A retpoline: the return is a jump.
		transfer_jump(flow, branch);
	} else if (branch_at_entry(branch) && branch->place->role != ROLE_NAMELESS) {
		replace_top(flow, branch);
	} else {
		transfer_land(flow, branch);
	}
}
