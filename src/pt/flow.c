#include "pt/flow.h"

#include "pt/transfers.h"

enum {
	MAX_DEPTH = 1 << 20,
	SYSCALL_LENGTH = 2,
};

void flow_clear(struct flow *flow)
{
	frames_clear(&flow->frames);
	g_clear_pointer(&flow->before_transaction, g_array_unref);
}

static inline void follow_call(struct flow *flow, const struct branch *branch)
{
	struct frames *frames = &flow->frames;
	struct frame frame = flow_frame(flow, branch);
	frame.return_address = branch->return_address;
	if (G_UNLIKELY(branch->address != branch->place->entry)) {
		if (frame_returns_to(&frame, branch->address, frames->slack))
			return; // Only reads the instruction pointer.
		if (frame.callee == frames_top(frames)->callee && frame.role != ROLE_NAMELESS) {
			frame.callee = NO_CALLEE;
			frame.role = ROLE_STUB;
		}
	}
	frames_enter(frames, frame, 0);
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
	struct frame frame = flow_frame(flow, branch);
	if (top->kind == FRAME_SIGNAL && top->callee == NO_CALLEE && frames->depth > 1 &&
	    !resumes(frames, &left, branch->address)) {
		left = *top;
		frames_pop(frames, 0);
		top = frames_top(frames);
	}
	if (resumes(frames, &left, branch->address))
		return;
	if (branch_at_entry(branch) && frame.role != ROLE_PROGRAM_START &&
	    (frame.role != ROLE_NAMELESS || left.return_address)) {
		frame.kind = frame.in_kernel ? FRAME_KERNEL_ENTRY : FRAME_SIGNAL;
		frame.return_address = left.return_address;
		frames_push(frames, frame, 0);
	} else if (frame.callee == top->callee && !branch_at_entry(branch)) {
		return;
	} else if (frame.role != ROLE_PROGRAM_START && transfer_finds_frame(flow, branch)) {
		transfer_land(flow, branch);
	} else if (frame.in_kernel) {
		frame.kind = top->in_kernel ? FRAME_CALL : FRAME_KERNEL_ENTRY;
		if (top->in_kernel && top->kind == FRAME_CALL && !top->return_address)
			frames_pop(frames, EVENT_INFERRED);
		frames_push(frames, frame, EVENT_INFERRED);
	} else {
		frames_abandon(frames, EVENT_INFERRED);
		transfer_start(flow, branch);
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
	bool to_user = !address_in_kernel(branch->address);
	// The kernel also runs `iret` to the next instruction, to serialise the CPU.
	if (!to_user && frames_top(frames)->callee == flow_frame(flow, branch).callee)
		return;
	struct frame entry = close_kernel(frames, to_user);
	if (frames->depth)
		come_back(flow, branch, entry);
	else
		frames_add_root(frames, flow_frame(flow, branch), 0);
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
		transfer_start(flow, branch);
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
		transfer_land(flow, branch);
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

static inline bool is_running(const struct frames *frames)
{
	return frames->depth && frames->open[frames->depth - 1].kind != FRAME_PAUSE;
}

// A branch that has a target.
static void follow_move(struct flow *flow, const struct branch *branch, GHashTable *gaps)
{
	if (!is_running(&flow->frames) || branch->kind == BRANCH_RESUME ||
	    branch->kind == BRANCH_SYNC) {
		resume(flow, branch);
	} else if (branch->kind == BRANCH_CALL) {
		open_gap(flow, STEP_ERROR, "a stack over a million calls deep", gaps);
		transfer_start(flow, branch);
	} else if (branch->kind == BRANCH_RETURN) {
		transfer_return(flow, branch);
	} else if (branch->kind == BRANCH_ENTER_KERNEL) {
		struct frame frame = flow_frame(flow, branch);
		frame.kind = FRAME_KERNEL_ENTRY;
		frame.return_address = branch->return_address;
		frames_push(&flow->frames, frame, 0);
	} else if (branch->kind == BRANCH_LEAVE_KERNEL) {
		leave_kernel(flow, branch);
	} else if (branch->kind == BRANCH_ABORT) {
		abort_transaction(flow, branch);
	} else {
		transfer_jump(flow, branch);
	}
}

// A branch out of the traced code, or news that is no branch.
static void follow_other(struct flow *flow, const struct branch *branch, GHashTable *gaps)
{
	struct frames *frames = &flow->frames;
	switch (branch->kind) {
	case BRANCH_RETURN:
		if (is_running(frames))
			frames_pop(frames, 0);
		break;
	case BRANCH_LEAVE_KERNEL:
		close_kernel(frames, true);
		break;
	case BRANCH_SYSCALL:
		pause_for(flow, branch, "[syscall]");
		break;
	case BRANCH_PAUSE:
		pause_for(flow, branch, "[untraced]");
		break;
	case BRANCH_EXEC:
		frames_abandon(frames, EVENT_INFERRED);
		break;
	case BRANCH_TRANSACTION:
		begin_transaction(flow);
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
	default:
		break;
	}
}

static inline bool is_plain_return(const struct frames *frames, const struct branch *branch)
{
	const struct frame *top = &frames->open[frames->depth - 1];
	return frames->depth > 1 && top->kind == FRAME_CALL && top->role != ROLE_SWITCH &&
	       frame_returns_to(top, branch->address, frames->slack);
}

void flow_follow(struct flow *flow, const struct branch *branches, size_t count, GHashTable *gaps)
{
	struct frames *frames = &flow->frames;
	struct timeline *timeline = &frames->timeline;
	for (const struct branch *branch = branches; branch < branches + count; branch++) {
		timeline_advance(timeline, branch->time_ns, branch->timed);
		timeline->window_ns = branch->next_reading_ns ?: UINT64_MAX;
		bool running = branch->place && is_running(frames);
		if (running && branch->kind == BRANCH_CALL && frames->depth < MAX_DEPTH) {
			follow_call(flow, branch);
		} else if (running && branch->kind == BRANCH_RETURN &&
			   is_plain_return(frames, branch)) {
			frames_pop(frames, 0);
			if (G_UNLIKELY(branch_at_entry(
				    branch))) // The call was its function's last instruction.
				transfer_jump(flow, branch);
		} else if (branch->place) {
			follow_move(flow, branch, gaps);
		} else {
			follow_other(flow, branch, gaps);
			// The time until the next reading belongs to the pause or the gap.
			if (!is_running(frames))
				timeline->window_ns = timeline->moments;
		}
	}
}
