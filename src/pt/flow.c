#include "pt/flow.h"

enum {
	MAX_DEPTH = 1 << 20,
	SYSCALL_LENGTH = 2,
};

#define NOT_FOUND SIZE_MAX

void flow_clear(struct flow *flow)
{
	frames_clear(&flow->frames);
	g_clear_pointer(&flow->before_transaction, g_array_unref);
}

static inline struct frame frame_of(struct flow *flow, const struct branch *branch)
{
	struct place *place = branch->place;
	return (struct frame){
		.callee = place->role == ROLE_STUB ? NO_CALLEE : place_callee(place, flow->callees),
		.role = place->role,
		.in_kernel = address_in_kernel(branch->address),
	};
}

static inline bool at_entry(const struct branch *branch)
{
	return branch->address == branch->place->entry && branch->place->role != ROLE_PART;
}

static inline void enter(struct frames *frames, struct frame frame, uint8_t flags)
{
	if (G_UNLIKELY(frame.role == ROLE_SETJMP) && frames->depth)
		frames_top(frames)->setjmp_address = frame.return_address;
	frames_push(frames, frame, flags);
}

// The target takes the place of the innermost frame, and will return where that would have.
static void replace_top(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame frame = frame_of(flow, branch);
	frame.return_address = frames_top(frames)->return_address;
	frame.kind = frames_top(frames)->kind;
	frames_pop(frames, 0);
	enter(frames, frame, 0);
}

// Begins a stack at the target, on an empty one.
static void start(struct flow *flow, const struct branch *branch)
{
	flow->in_gap = false;
	frames_birth(&flow->frames);
	if (branch->kind != BRANCH_SYNC && at_entry(branch) && branch->place->role != ROLE_NAMELESS)
		frames_push(&flow->frames, frame_of(flow, branch), 0);
	else
		frames_add_root(&flow->frames, frame_of(flow, branch), 0);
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
	uint32_t callee = frame_of(flow, branch).callee;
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

static void switch_stacks(struct flow *flow, const struct branch *branch, size_t switcher)
{
	frames_park(&flow->frames, switcher);
	if (at_entry(branch))
		start(flow, branch);
	else
		frames_resume(&flow->frames, frame_of(flow, branch), branch->address);
}

// Handles leaving a function that is known to switch stacks.
static bool leave_switcher(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	size_t top = frames->depth - 1;
	if (frames->open[top].role == ROLE_GO_RESUME) {
		// Growing a stack and recovering from a panic go back without the scheduler.
		if (find_role(frames, ROLE_GO_EXECUTE) == NOT_FOUND && !at_entry(branch) &&
		    find_landing(flow, branch, top) != NOT_FOUND)
			return false;
		top = MIN(top, find_role(frames, ROLE_GO_PARK));
	} else if (frames->open[top].role != ROLE_SWITCH) {
		return false;
	}
	switch_stacks(flow, branch, top);
	return true;
}

// Control has come to the middle of a function other than by a plain return.
static void land(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame top = *frames_top(frames);
	bool returned = branch->kind == BRANCH_RETURN;
	size_t index = find_landing(flow, branch, frames->depth - returned);
	// Text may lack the line of the call that a return ends.
	if (index == NOT_FOUND && top.return_address && top.callee == frame_of(flow, branch).callee)
		return;
	if (index != NOT_FOUND) {
		frames_unwind(frames, index + 1);
	} else if (top.role == ROLE_UNWIND || (returned && frames->depth == 1 && !top.in_kernel)) {
		frames_unwind(frames, 0);
		frames_add_root(frames, frame_of(flow, branch),
				top.role == ROLE_UNWIND ? 0 : branch->address);
	} else if (returned && frames->depth == 1) {
		frames_pop(frames, 0);
		frames_add_root(frames, frame_of(flow, branch), 0);
	} else if (!top.in_kernel &&
		   (returned ? top.return_address : frames_parked_at(frames, branch->address))) {
		switch_stacks(flow, branch, frames->depth - 1);
	} else if (returned) {
		// The kernel stops and starts tracing in different functions of its scheduler.
		struct frame frame = frame_of(flow, branch);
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

static void follow_jump(struct flow *flow, const struct branch *branch)
{
	struct frame *top = frames_top(&flow->frames);
	uint8_t role = branch->place->role;
	bool direct = branch->kind == BRANCH_JUMP;
	if (role == ROLE_STUB || role == ROLE_NAMELESS) {
		if (top->role != role)
			replace_top(flow, branch);
	} else if (top->callee == frame_of(flow, branch).callee) {
		return; // A loop, even if it goes to the first byte.
	} else if (!direct && top->role > ROLE_UNWIND &&
		   !(at_entry(branch) && role > ROLE_UNWIND) && leave_switcher(flow, branch)) {
		return;
	} else if (at_entry(branch)) {
		replace_top(flow, branch);
	} else if (direct) {
		if (role != ROLE_PART)
			replace_top(flow, branch);
	} else if (top->role != ROLE_STUB) { // perf names the PLT's header after what precedes it.
		land(flow, branch);
	}
}

static void follow_odd_return(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame top = *frames_top(frames);
	if (leave_switcher(flow, branch))
		return;
	if (top.kind == FRAME_SIGNAL) {
		frames_pop(frames, 0);
		top.callee = NO_CALLEE;
		frames_push(frames, top, 0);
	} else if (top.role == ROLE_STUB && frames->depth > 1 && at_entry(branch)) {
		frames_pop(frames, 0); // A retpoline: the return is a jump.
		follow_jump(flow, branch);
	} else if (at_entry(branch) && branch->place->role != ROLE_NAMELESS) {
		replace_top(flow, branch);
	} else {
		land(flow, branch);
	}
}

static inline void follow_call(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame frame = frame_of(flow, branch);
	frame.return_address = branch->return_address;
	if (G_UNLIKELY(branch->address != branch->place->entry)) {
		if (frame_returns_to(&frame, branch->address, frames->slack))
			return; // Only reads the instruction pointer.
		if (frame.callee == frames_top(frames)->callee && frame.role != ROLE_NAMELESS) {
			frame.callee = NO_CALLEE;
			frame.role = ROLE_STUB;
		}
	}
	enter(frames, frame, 0);
}

static bool resumes(const struct frames *frames, const struct frame *frame, uint64_t address)
{
	// A system call that is restarted goes on at its own instruction.
	return frame_returns_to(frame, address, frames->slack) ||
	       frame_returns_to(frame, address + SYSCALL_LENGTH, 0);
}

// The thread comes back from the kernel or from untraced code, having left at `left`.
static void come_back(struct flow *flow, const struct branch *branch, struct frame left)
{
	struct frames *frames = &flow->frames;
	struct frame *top = frames_top(frames);
	struct frame frame = frame_of(flow, branch);
	if (top->kind == FRAME_SIGNAL && top->callee == NO_CALLEE && frames->depth > 1 &&
	    !resumes(frames, &left, branch->address)) {
		left = *top;
		frames_pop(frames, 0);
		top = frames_top(frames);
	}
	if (resumes(frames, &left, branch->address))
		return;
	if (at_entry(branch) && frame.role != ROLE_PROGRAM_START &&
	    (frame.role != ROLE_NAMELESS || left.return_address)) {
		frame.kind = frame.in_kernel ? FRAME_KERNEL_ENTRY : FRAME_SIGNAL;
		frame.return_address = left.return_address;
		frames_push(frames, frame, 0);
	} else if (frame.callee == top->callee && !at_entry(branch)) {
		return;
	} else if (frame.role != ROLE_PROGRAM_START &&
		   find_landing(flow, branch, frames->depth) != NOT_FOUND) {
		land(flow, branch);
	} else if (frame.in_kernel) {
		frame.kind = top->in_kernel ? FRAME_CALL : FRAME_KERNEL_ENTRY;
		if (top->in_kernel && top->kind == FRAME_CALL && !top->return_address)
			frames_pop(frames, EVENT_INFERRED);
		frames_push(frames, frame, EVENT_INFERRED);
	} else if (top->role == ROLE_PLAIN && frames->depth > 1 &&
		   frames->open[frames->depth - 2].kind == FRAME_SIGNAL) {
		replace_top(flow, branch);
	} else {
		frames_abandon(frames, EVENT_INFERRED);
		start(flow, branch);
	}
}

// Closes the innermost visit to the kernel, or all of them on the way to user code. Returns the
// frame that knows where the interrupted code goes on.
static struct frame close_kernel(struct frames *frames, bool all)
{
	size_t depth = frames->depth;
	struct frame entry = { 0 };
	while (depth && frames->open[depth - 1].in_kernel && (all || !entry.kind))
		if (frames->open[--depth].kind == FRAME_KERNEL_ENTRY)
			entry = frames->open[depth];
	frames_unwind(frames, depth);
	return entry;
}

static void leave_kernel(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	bool to_user = !branch->place || !address_in_kernel(branch->address);
	// The kernel also runs `iret` to the next instruction, to serialise the CPU.
	if (!to_user && frames_top(frames)->callee == frame_of(flow, branch).callee)
		return;
	struct frame entry = close_kernel(frames, to_user);
	if (!branch->place)
		return;
	if (frames->depth)
		come_back(flow, branch, entry);
	else
		frames_add_root(frames, frame_of(flow, branch), 0);
}

static void pause_for(struct flow *flow, const struct branch *branch, const char *name)
{
	struct frames *frames = &flow->frames;
	if (flow->in_gap || (frames->depth && frames_top(frames)->kind == FRAME_PAUSE))
		return;
	struct place pause = { .description = { name, "", "", "", 0 } };
	frames_push(frames,
		    (struct frame){
			    .return_address = branch->return_address,
			    .callee = callees_add(flow->callees, &pause),
			    .kind = FRAME_PAUSE,
		    },
		    0);
}

static void resume(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame left = { 0 };
	if (frames->depth && frames_top(frames)->kind == FRAME_PAUSE) {
		left = *frames_top(frames);
		frames_pop(frames, 0);
	} else if (frames->depth && branch->kind == BRANCH_SYNC) {
		return;
	}
	if (frames->depth && frames_top(frames)->in_kernel && !address_in_kernel(branch->address))
		left = close_kernel(frames, true);
	if (frames->depth)
		come_back(flow, branch, left);
	else
		start(flow, branch);
}

static void open_gap(struct flow *flow, enum step_kind kind, const char *reason, GHashTable *gaps)
{
	frames_abandon(&flow->frames, EVENT_UNFINISHED);
	if (flow->in_gap)
		return;
	flow->in_gap = true;
	g_autofree char *label =
		g_strdup_printf("[%s: %s]", kind == STEP_ERROR ? "decode error" : "lost", reason);
	timeline_add(&flow->frames.timeline, kind, trace_add_name(flow->trace, label), 0);
	size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(gaps, reason));
	g_hash_table_insert(gaps, g_strdup(reason), GSIZE_TO_POINTER(count + 1));
}

static void begin_transaction(struct flow *flow)
{
	if (!flow->before_transaction)
		flow->before_transaction = g_array_new(false, false, sizeof(struct frame));
	g_array_set_size(flow->before_transaction, 0);
	g_array_append_vals(flow->before_transaction, flow->frames.open, flow->frames.depth);
}

// The calls of an aborted transaction took their time, so they stay. Its returns are undone.
static void abort_transaction(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	GArray *before = flow->before_transaction;
	if (!before || !before->len) {
		land(flow, branch);
		return;
	}
	const struct frame *saved = (const struct frame *)before->data;
	size_t same = 0;
	while (same < MIN(before->len, frames->depth) &&
	       saved[same].callee == frames->open[same].callee &&
	       saved[same].return_address == frames->open[same].return_address)
		same++;
	while (frames->depth > same)
		frames_pop(frames, EVENT_INFERRED);
	for (size_t i = same; i < before->len; i++)
		frames_push(frames, saved[i], EVENT_CONTINUED);
	g_array_set_size(before, 0);
}

static void follow_rare(struct flow *flow, const struct branch *branch, GHashTable *gaps)
{
	struct frames *frames = &flow->frames;
	bool running = frames->depth && frames_top(frames)->kind != FRAME_PAUSE;
	if (!running && branch->place) {
		resume(flow, branch);
		return;
	}
	switch ((enum branch_kind)branch->kind) {
	case BRANCH_CALL:
		open_gap(flow, STEP_ERROR, "a stack over a million calls deep", gaps);
		start(flow, branch);
		break;
	case BRANCH_RETURN:
		if (branch->place)
			follow_odd_return(flow, branch);
		else if (running)
			frames_pop(frames, 0);
		break;
	case BRANCH_JUMP:
	case BRANCH_INDIRECT:
		break;
	case BRANCH_ENTER_KERNEL: {
		struct frame frame = frame_of(flow, branch);
		frame.kind = FRAME_KERNEL_ENTRY;
		frame.return_address = branch->return_address;
		frames_push(frames, frame, 0);
		break;
	}
	case BRANCH_LEAVE_KERNEL:
		if (running)
			leave_kernel(flow, branch);
		break;
	case BRANCH_SYSCALL:
		pause_for(flow, branch, "[syscall]");
		break;
	case BRANCH_PAUSE:
		pause_for(flow, branch, "[untraced]");
		break;
	case BRANCH_RESUME:
	case BRANCH_SYNC:
		resume(flow, branch);
		break;
	case BRANCH_EXEC:
		frames_abandon(frames, EVENT_INFERRED);
		break;
	case BRANCH_TRANSACTION:
		begin_transaction(flow);
		break;
	case BRANCH_ABORT:
		abort_transaction(flow, branch);
		break;
	case BRANCH_LOST:
		open_gap(flow, STEP_LOSS, branch->reason, gaps);
		break;
	case BRANCH_ERROR:
		open_gap(flow, STEP_ERROR, branch->reason, gaps);
		break;
	case BRANCH_FREQUENCY:
		if (flow->megahertz != branch->megahertz)
			timeline_add(&frames->timeline, STEP_FREQUENCY, branch->megahertz, 0);
		flow->megahertz = branch->megahertz;
		break;
	}
}

static inline bool is_plain_return(const struct frames *frames, const struct branch *branch)
{
	const struct frame *top = &frames->open[frames->depth - 1];
	return frames->depth > 1 && branch->place && top->kind == FRAME_CALL &&
	       top->role != ROLE_SWITCH && frame_returns_to(top, branch->address, frames->slack);
}

void flow_follow(struct flow *flow, const struct branch *branches, size_t count, GHashTable *gaps)
{
	struct frames *frames = &flow->frames;
	struct timeline *timeline = &frames->timeline;
	for (const struct branch *branch = branches; branch < branches + count; branch++) {
		timeline_advance(timeline, branch->time_ns, branch->timed);
		timeline->window_ns = branch->next_reading_ns ?: UINT64_MAX;
		bool running = frames->depth && frames_top(frames)->kind != FRAME_PAUSE;
		if (running && branch->kind == BRANCH_CALL && frames->depth < MAX_DEPTH) {
			follow_call(flow, branch);
		} else if (running && branch->kind == BRANCH_RETURN &&
			   is_plain_return(frames, branch)) {
			frames_pop(frames, 0);
			if (G_UNLIKELY(at_entry(
				    branch))) // The call was its function's last instruction.
				follow_jump(flow, branch);
		} else if (running &&
			   (branch->kind == BRANCH_JUMP || branch->kind == BRANCH_INDIRECT)) {
			follow_jump(flow, branch);
		} else {
			follow_rare(flow, branch, gaps);
			// The time until the next reading belongs to the pause or the gap.
			if (!frames->depth || frames_top(frames)->kind == FRAME_PAUSE)
				timeline->window_ns = timeline->moments;
		}
	}
}
