#include "calls/replay/nesting.h"

enum {
	// Within this of a segment's innermost frame, an event is on that segment's stack. A larger
	// frame begins a new segment, which nests just the same.
	NEAR_BELOW = 8192,
	NEAR_ABOVE = 256,
	FIRST_CAPACITY = 256,
	MOST_SEGMENTS = 256,
	MOST_FRAMES = 1 << 24,
	MOST_ASIDE_FRAMES = 1 << 22,
};

struct frame {
	uint32_t stack;
	uint32_t function; // In the trace.
	uint32_t segment; // The index of its segment's first frame; 0 on the thread's own stack.
	bool in_handler; // Its segment is a signal handler's, which is never taken up again.
};

struct nesting {
	uint32_t thread;
	uint32_t stack_top, stack_bytes;
	uint64_t time_ns; // Of the last event.
	bool signalled; // The next entry may be a handler's.
	struct frame *frames; // The first stands for the top of the stack, and is no call.
	uint32_t depth, capacity; // frames[depth] is the innermost.
	GTree *aside; // A GArray of frames, by the `stack` of its first.
	size_t aside_frames;
};

static int compare_stacks(const void *a, const void *b, void *unused)
{
	return (a > b) - (a < b);
}

struct nesting *nesting_new(uint32_t thread)
{
	struct nesting *nesting = g_new(struct nesting, 1);
	*nesting = (struct nesting){
		.thread = thread,
		.capacity = FIRST_CAPACITY,
		.frames = g_new0(struct frame, FIRST_CAPACITY),
		.aside = g_tree_new_full(compare_stacks, NULL, NULL, (GDestroyNotify)g_array_unref),
	};
	return nesting;
}

void nesting_free(struct nesting *nesting)
{
	if (!nesting)
		return;
	g_free(nesting->frames);
	g_tree_unref(nesting->aside);
	g_free(nesting);
}

uint64_t nesting_time(const struct nesting_context *context, uint64_t ticks)
{
	int64_t ns = (int64_t)clock_scale_ns(&context->scale, ticks);
	return MIN((uint64_t)MAX(ns, 0), context->latest_ns);
}

static void push(struct nesting *nesting, struct nesting_context *context, struct frame frame,
		 uint8_t flags)
{
	if (nesting->depth + 1 == MOST_FRAMES)
		return;
	if (nesting->depth + 1 >= nesting->capacity / 2 && nesting->capacity < MOST_FRAMES) {
		nesting->capacity *= 2;
		nesting->frames = g_renew(struct frame, nesting->frames, nesting->capacity);
	}
	nesting->frames[++nesting->depth] = frame;
	uint32_t base = frame.segment ? nesting->frames[frame.segment].stack : nesting->stack_top;
	emit(context->out, (struct event){ nesting->time_ns, nesting->thread, frame.function,
					   EVENT_BEGIN, flags, .stack_bytes = base - frame.stack });
}

static void pop(struct nesting *nesting, struct nesting_context *context, uint8_t flags)
{
	context->inferred_ends += flags == EVENT_INFERRED;
	emit(context->out, (struct event){ nesting->time_ns, nesting->thread,
					   nesting->frames[nesting->depth--].function, EVENT_END,
					   .flags = flags });
}

static const struct frame *innermost(const struct nesting *nesting)
{
	return &nesting->frames[nesting->depth];
}

static void forget_aside(struct nesting *nesting)
{
	g_tree_remove_all(nesting->aside);
	nesting->aside_frames = 0;
}

// Sets aside the segments that begin after frame `last`.
static void leave_segments(struct nesting *nesting, struct nesting_context *context, uint32_t last)
{
	while (innermost(nesting)->segment > last) {
		uint32_t first = innermost(nesting)->segment, count = nesting->depth + 1 - first;
		bool for_good = nesting->frames[first].in_handler;
		if (nesting->aside_frames > MOST_ASIDE_FRAMES)
			forget_aside(nesting);
		if (!for_good) {
			GArray *frames =
				g_array_sized_new(false, false, sizeof(struct frame), count);
			g_array_append_vals(frames, &nesting->frames[first], count);
			g_tree_replace(nesting->aside,
				       GUINT_TO_POINTER(nesting->frames[first].stack), frames);
			nesting->aside_frames += count;
		}
		while (nesting->depth >= first)
			pop(nesting, context, for_good ? EVENT_INFERRED : EVENT_CONTINUED);
	}
}

// How far `stack` is below a segment's frames; UINT32_MAX if it is not near them.
static uint32_t distance_to(uint32_t stack, const struct frame *first, const struct frame *last)
{
	uint32_t highest = first->stack + NEAR_ABOVE;
	if (highest - stack > highest - last->stack + NEAR_BELOW)
		return UINT32_MAX;
	return MAX((int32_t)(last->stack - stack), 0);
}

// Whether a frame is over, given an event at `stack` on the same stack.
static bool is_over(const struct frame *frame, uint32_t stack, bool is_exit)
{
	return (int32_t)(stack - frame->stack) >= is_exit;
}

// The set-aside segment that is nearer to `stack` than `distance`, or NULL.
static GTreeNode *find_aside(const struct nesting *nesting, uint32_t stack, uint32_t distance)
{
	GTreeNode *node = g_tree_lower_bound(nesting->aside, GUINT_TO_POINTER(stack - NEAR_ABOVE));
	const GArray *found = node ? g_tree_node_value(node) : NULL;
	const struct frame *frames = found ? (struct frame *)found->data : NULL;
	return found && distance_to(stack, frames, frames + found->len - 1) < distance ? node :
											 NULL;
}

static bool take_up(struct nesting *nesting, struct nesting_context *context, GTreeNode *node,
		    uint32_t stack, bool is_exit)
{
	g_autoptr(GArray) kept = g_array_ref(g_tree_node_value(node));
	const struct frame *frames = (struct frame *)kept->data;
	g_tree_remove(nesting->aside, g_tree_node_key(node));
	nesting->aside_frames -= kept->len;
	// If even the first is over, the stack has gone to a new coroutine.
	if (is_over(frames, stack, is_exit))
		return false;
	leave_segments(nesting, context, 0);
	uint32_t segment = nesting->depth + 1;
	for (size_t i = 0; i < kept->len; i++) {
		struct frame frame = frames[i];
		frame.segment = segment;
		push(nesting, context, frame, EVENT_CONTINUED);
	}
	return true;
}

// Whether an entry lies among the local variables of one of the thread's own frames, of which
// `last` is the innermost. After a jump, a call begins where an earlier one did, or below.
static bool is_in_local_array(const struct nesting *nesting, uint32_t last, uint32_t stack)
{
	if (!last || !is_over(&nesting->frames[last], stack, false))
		return false;
	while (last > 1 && is_over(&nesting->frames[last - 1], stack, false))
		last--;
	return nesting->signalled || stack - nesting->frames[last].stack > NEAR_BELOW;
}

// Makes the nearest segment the top one. Returns false if `stack` is on a new one.
static bool find_segment(struct nesting *nesting, struct nesting_context *context, uint32_t stack,
			 bool is_exit)
{
	uint32_t last = nesting->depth, nearest = 0, least = UINT32_MAX;
	for (; nesting->frames[last].segment; last = nesting->frames[last].segment - 1) {
		const struct frame *frame = &nesting->frames[last];
		uint32_t distance = distance_to(stack, &nesting->frames[frame->segment], frame);
		if (distance < least) {
			least = distance;
			nearest = last;
		}
	}
	// Another stack may lie inside the thread's own, as a local array, so only the innermost of
	// the thread's own frames competes.
	uint32_t below_own = nesting->frames[last].stack - stack;
	if (below_own < MIN(least, NEAR_BELOW)) {
		least = below_own;
		nearest = 0;
	}
	GTreeNode *aside = find_aside(nesting, stack, least);
	if (aside)
		return take_up(nesting, context, aside, stack, is_exit);
	if (!nearest && (nesting->stack_top - stack > nesting->stack_bytes ||
			 (!is_exit && is_in_local_array(nesting, last, stack))))
		return false;
	leave_segments(nesting, context, nearest);
	return true;
}

static void close_over(struct nesting *nesting, struct nesting_context *context, uint32_t stack,
		       bool is_exit)
{
	uint32_t segment = innermost(nesting)->segment;
	while (nesting->depth && nesting->depth >= segment &&
	       is_over(innermost(nesting), stack, is_exit))
		pop(nesting, context, EVENT_INFERRED);
}

static size_t count_segments(const struct nesting *nesting)
{
	size_t count = 0;
	for (uint32_t last = nesting->depth; nesting->frames[last].segment; count++)
		last = nesting->frames[last].segment - 1;
	return count;
}

static void enter(struct nesting *nesting, struct nesting_context *context, uint32_t stack,
		  uint32_t function, uint8_t flags)
{
	struct frame frame = { .stack = stack, .function = function };
	bool found = find_segment(nesting, context, stack, false);
	uint32_t segment = innermost(nesting)->segment;
	if (found)
		close_over(nesting, context, stack, false);
	if (found && innermost(nesting)->segment == segment) {
		frame.segment = segment;
	} else {
		// Coroutines that start one another would otherwise nest without end.
		if (count_segments(nesting) >= MOST_SEGMENTS)
			leave_segments(nesting, context, 0);
		frame.segment = nesting->depth + 1;
		frame.in_handler = nesting->signalled;
	}
	nesting->signalled = false;
	push(nesting, context, frame, flags);
}

// An exit with no entry is of a call from before the record, or of code entered by a jump.
static void leave(struct nesting *nesting, struct nesting_context *context, uint32_t stack,
		  uint32_t function)
{
	if (!find_segment(nesting, context, stack, true))
		return;
	close_over(nesting, context, stack, true);
	if (nesting->depth && innermost(nesting)->stack == stack)
		pop(nesting, context,
		    innermost(nesting)->function == function ? 0 : EVENT_INFERRED);
}

static uint32_t look_up(const struct nesting_context *context, uint32_t id)
{
	return id < context->function_count ? context->functions[id] : UNKNOWN_FUNCTION;
}

void nesting_open(struct nesting *nesting, struct nesting_context *context,
		  const struct journal_lane *lane, const struct journal_start *start,
		  const struct journal_frame *frames, size_t count)
{
	nesting->stack_top = nesting->frames[0].stack = lane->stack_top;
	nesting->stack_bytes = MIN(lane->stack_bytes, INT32_MAX);
	nesting->time_ns = MAX(nesting->time_ns, nesting_time(context, start->ticks));
	for (size_t i = 0; i < count; i++) {
		uint32_t function = look_up(context, frames[i].function);
		// Each is called by the one before, so one that lies above that is on another
		// stack.
		nesting->signalled = true;
		if (function != UNKNOWN_FUNCTION)
			enter(nesting, context, frames[i].stack, function,
			      EVENT_INFERRED | (start->inherited ? EVENT_CONTINUED : 0));
	}
	for (uint32_t i = 0; i <= nesting->depth; i++)
		nesting->frames[i].in_handler = false;
	nesting->signalled = false;
}

static void feed_slowly(struct nesting *nesting, struct nesting_context *context,
			const struct ring_slot *slot)
{
	uint32_t function = look_up(context, slot->site >> 1);
	if (function == UNKNOWN_FUNCTION && slot->site != SITE_SIGNAL) {
		context->bad_slots++;
		return;
	}
	nesting->time_ns = MAX(nesting->time_ns, nesting_time(context, slot->ticks));
	if (function == UNKNOWN_FUNCTION) {
		nesting->signalled = true;
	} else if (slot->site & SITE_EXIT) {
		leave(nesting, context, slot->stack, function);
	} else {
		enter(nesting, context, slot->stack, function, 0);
		context->calls++;
	}
}

// Takes the slots for as long as each is a plain call or return and there is room. Returns how
// many.
static size_t feed_quickly(struct nesting *nesting, struct nesting_context *context,
			   const struct ring_slot *slots, size_t count)
{
	struct emitter *out = context->out;
	const uint32_t *functions = context->functions;
	const uint32_t function_count = context->function_count, thread = nesting->thread;
	// For the next half second or so, time takes one plain multiplication.
	const uint64_t first_ticks = slots->ticks, first_ns = nesting_time(context, first_ticks);
	const uint64_t ns_per_tick = (uint32_t)MIN(context->scale.ns_per_tick >> 10, UINT32_MAX);
	struct frame *top = &nesting->frames[nesting->depth];
	const uint32_t segment = top->segment, base = nesting->frames[segment].stack;
	const struct frame *floor = &nesting->frames[segment];
	count = MIN(MIN(count, EMITTER_BATCH - out->count), nesting->capacity - 1 - nesting->depth);
	struct event *const first_event = &out->events[out->count], *event = first_event;
	uint64_t time_ns = nesting->time_ns;
	for (const struct ring_slot *slot = slots; slot < slots + count; slot++) {
		uint32_t id = slot->site >> 1;
		uint64_t ticks = slot->ticks - first_ticks;
		if (G_UNLIKELY(id >= function_count || ticks >> 30))
			break;
		// Whether a call or a return comes next is anyone's guess, so nothing branches on
		// it.
		uint32_t function = functions[id], below = top->stack - slot->stack;
		uint32_t is_exit = slot->site & SITE_EXIT, entry_mask = is_exit - 1;
		uint32_t odd_exit = below | (top->function ^ function) | (top == floor);
		uint32_t odd_entry = (below - 1) / NEAR_BELOW | function >> 31;
		if (G_UNLIKELY((odd_entry & entry_mask) | (odd_exit & ~entry_mask)))
			break;
		time_ns = MAX(time_ns, first_ns + (ticks * ns_per_tick >> 30));
		top[1] = (struct frame){ slot->stack, function, segment, false };
		top += 1 - 2 * (ptrdiff_t)is_exit;
		*event++ = (struct event){ time_ns, thread, function, EVENT_BEGIN + is_exit,
					   .stack_bytes = (base - slot->stack) & entry_mask };
	}
	size_t i = event - first_event;
	uint32_t depth = top - nesting->frames;
	context->calls += (i + depth - nesting->depth) / 2;
	nesting->depth = depth;
	nesting->time_ns = time_ns;
	out->count += i;
	if (out->count == EMITTER_BATCH)
		emitter_flush(out, NULL);
	return i;
}

void nesting_feed(struct nesting *nesting, struct nesting_context *context,
		  const struct ring_slot *slots, size_t count)
{
	for (size_t at = 0; at < count;) {
		size_t taken = nesting->signalled ?
				       0 :
				       feed_quickly(nesting, context, slots + at, count - at);
		if (!taken)
			feed_slowly(nesting, context, &slots[at]);
		at += MAX(taken, 1);
	}
}

uint64_t nesting_close(struct nesting *nesting, struct nesting_context *context, uint64_t time_ns)
{
	nesting->time_ns = MAX(nesting->time_ns, time_ns);
	while (nesting->depth)
		pop(nesting, context, EVENT_UNFINISHED);
	forget_aside(nesting);
	return nesting->time_ns;
}
