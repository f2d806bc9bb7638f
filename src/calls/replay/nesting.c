#include "calls/replay/nesting.h"

#include <stdlib.h>

enum {
	NEAR_ABOVE = 256, // Like NEAR_BELOW.
	FEW_EVENTS = 16, // To get past a slot that a tape cannot take.
	FIRST_CAPACITY = 256,
	MOST_SEGMENTS = 256,
	MOST_FRAMES = 1 << 24,
	MOST_ASIDE_FRAMES = 1 << 22,
};

struct nesting {
	uint32_t thread;
	uint32_t stack_top, stack_bytes;
	uint64_t time_ns; // Of the last event.
	bool signalled; // The next entry may be a handler's.
	struct nested_frame *frames; // The first stands for the top of the stack, and is no call.
	uint32_t depth, capacity; // frames[depth] is the innermost.
	GTree *aside; // A GArray of frames, by the `stack` of its first.
	size_t aside_frames;
	GArray *exitless; // The depths, rising, of frames whose function has been dropped.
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
		.frames = g_new0(struct nested_frame, FIRST_CAPACITY),
		.exitless = g_array_new(false, false, sizeof(uint32_t)),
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
	g_array_unref(nesting->exitless);
	g_free(nesting);
}

uint64_t nesting_time(const struct nesting_context *context, uint64_t ticks)
{
	int64_t ns = (int64_t)clock_scale_ns(&context->scale, ticks);
	return MIN((uint64_t)MAX(ns, 0), context->latest_ns);
}

static uint32_t function_at(const struct nesting_context *context, uint32_t site)
{
	return site >> 1 < context->function_count ? context->functions[site >> 1] :
						     UNKNOWN_FUNCTION;
}

// Room for that many more frames, up to MOST_FRAMES.
static void reserve(struct nesting *nesting, size_t count)
{
	while (nesting->depth + count >= nesting->capacity && nesting->capacity < MOST_FRAMES) {
		nesting->capacity *= 2;
		nesting->frames = g_renew(struct nested_frame, nesting->frames, nesting->capacity);
	}
}

static void push(struct nesting *nesting, struct nesting_context *context,
		 struct nested_frame frame, uint8_t flags)
{
	if (nesting->depth + 1 == MOST_FRAMES)
		return;
	reserve(nesting, 1);
	nesting->frames[++nesting->depth] = frame;
	uint32_t base = frame.segment ? nesting->frames[frame.segment].stack : nesting->stack_top;
	emit(context->out, (struct event){ nesting->time_ns, nesting->thread,
					   function_at(context, frame.site), EVENT_BEGIN, flags,
					   .depth = context->omits_ends ? nesting->depth - 1 : 0,
					   .stack_bytes = base - frame.stack });
}

// 0 if there is none.
static uint32_t last_exitless(const struct nesting *nesting)
{
	const GArray *depths = nesting->exitless;
	return depths->len ? g_array_index(depths, uint32_t, depths->len - 1) : 0;
}

static void pop(struct nesting *nesting, struct nesting_context *context, uint8_t flags)
{
	if (last_exitless(nesting) == nesting->depth)
		g_array_set_size(nesting->exitless, nesting->exitless->len - 1);
	context->inferred_ends += flags == EVENT_INFERRED;
	emit(context->out,
	     (struct event){ nesting->time_ns, nesting->thread,
			     function_at(context, nesting->frames[nesting->depth--].site),
			     EVENT_END, .flags = flags });
}

static const struct nested_frame *innermost(const struct nesting *nesting)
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
				g_array_sized_new(false, false, sizeof(struct nested_frame), count);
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
static uint32_t distance_to(uint32_t stack, const struct nested_frame *first,
			    const struct nested_frame *last)
{
	uint32_t highest = first->stack + NEAR_ABOVE;
	if (highest - stack > highest - last->stack + NEAR_BELOW)
		return UINT32_MAX;
	return MAX((int32_t)(last->stack - stack), 0);
}

// Whether a frame is over, given an event at `stack` on the same stack.
static bool is_over(const struct nested_frame *frame, uint32_t stack, bool is_exit)
{
	return (int32_t)(stack - frame->stack) >= is_exit;
}

// The set-aside segment that is nearer to `stack` than `distance`, or NULL.
static GTreeNode *find_aside(const struct nesting *nesting, uint32_t stack, uint32_t distance)
{
	GTreeNode *node = g_tree_lower_bound(nesting->aside, GUINT_TO_POINTER(stack - NEAR_ABOVE));
	const GArray *found = node ? g_tree_node_value(node) : NULL;
	const struct nested_frame *frames = found ? (struct nested_frame *)found->data : NULL;
	return found && distance_to(stack, frames, frames + found->len - 1) < distance ? node :
											 NULL;
}

static bool take_up(struct nesting *nesting, struct nesting_context *context, GTreeNode *node,
		    uint32_t stack, bool is_exit)
{
	g_autoptr(GArray) kept = g_array_ref(g_tree_node_value(node));
	const struct nested_frame *frames = (struct nested_frame *)kept->data;
	g_tree_remove(nesting->aside, g_tree_node_key(node));
	nesting->aside_frames -= kept->len;
	// If even the first is over, the stack has gone to a new coroutine.
	if (is_over(frames, stack, is_exit))
		return false;
	leave_segments(nesting, context, 0);
	uint32_t segment = nesting->depth + 1;
	for (size_t i = 0; i < kept->len; i++) {
		struct nested_frame frame = frames[i];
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
		const struct nested_frame *frame = &nesting->frames[last];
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
		  uint32_t site, uint8_t flags)
{
	struct nested_frame frame = { .stack = stack, .site = site };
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

static void end_exitless(struct nesting *nesting, struct nesting_context *context)
{
	while (nesting->depth && last_exitless(nesting) == nesting->depth)
		pop(nesting, context, EVENT_INFERRED);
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
		    function_at(context, innermost(nesting)->site) == function ? 0 :
										 EVENT_INFERRED);
}

void nesting_open(struct nesting *nesting, struct nesting_context *context,
		  const struct journal_lane *lane, const struct journal_start *start,
		  const struct journal_frame *frames, size_t count)
{
	nesting->stack_top = nesting->frames[0].stack = lane->stack_top;
	nesting->stack_bytes = MIN(lane->stack_bytes, INT32_MAX);
	nesting->time_ns = MAX(nesting->time_ns, nesting_time(context, start->ticks));
	for (size_t i = 0; i < count; i++) {
		uint32_t site = frames[i].function << 1;
		// Each is called by the one before, so one that lies above that is on another
		// stack.
		nesting->signalled = true;
		if (function_at(context, site) != UNKNOWN_FUNCTION)
			enter(nesting, context, frames[i].stack, site,
			      EVENT_INFERRED | (start->inherited ? EVENT_CONTINUED : 0));
	}
	for (uint32_t i = 0; i <= nesting->depth; i++)
		nesting->frames[i].in_handler = false;
	nesting->signalled = false;
}

static void feed_slowly(struct nesting *nesting, struct nesting_context *context,
			const struct ring_slot *slot)
{
	uint32_t function = function_at(context, slot->site);
	if (function == UNKNOWN_FUNCTION && slot->site != SITE_SIGNAL) {
		context->bad_slots++;
		return;
	}
	nesting->time_ns = MAX(nesting->time_ns, nesting_time(context, slot->ticks));
	if (function == UNKNOWN_FUNCTION) {
		nesting->signalled = true;
	} else if (slot->site & SITE_EXIT) {
		leave(nesting, context, slot->stack, function);
		end_exitless(nesting, context);
	} else {
		enter(nesting, context, slot->stack, slot->site, 0);
		context->calls++;
	}
}

// Sends plain slots on by the tape, or failing that as events.
static size_t pass_on(struct plain_run *run, const struct ring_slot *slots, size_t count,
		      struct emitter *out)
{
	struct tape tape;
	size_t taken = 0;
	if (out->deck && emitter_flush(out, NULL) &&
	    out->deck->lend(out->deck, run->thread, &tape)) {
		taken = plain_to_tape(run, slots, count, &tape);
		out->deck->take_back(out->deck, run->thread, &tape, taken, &out->error);
		count = MIN(count, FEW_EVENTS);
	}
	if (taken)
		return taken;
	taken = plain_to_events(run, slots, MIN(count, EMITTER_BATCH - out->count),
				out->events + out->count);
	out->count += taken;
	if (out->count == EMITTER_BATCH)
		emitter_flush(out, NULL);
	return taken;
}

static size_t pass_on_begins(struct plain_run *run, const struct ring_slot *slots, size_t count,
			     struct emitter *out)
{
	size_t made;
	size_t taken = plain_to_begins(run, slots, MIN(count, EMITTER_BATCH - out->count),
				       out->events + out->count, &made);
	out->count += made;
	if (out->count >= EMITTER_BATCH / 4)
		emitter_flush(out, NULL);
	return taken;
}

// Takes the slots for as long as each is a plain call or return and there is room. Returns how
// many.
static size_t feed_quickly(struct nesting *nesting, struct nesting_context *context,
			   const struct ring_slot *slots, size_t count)
{
	count = MIN(count, TAPE_MOST_EVENTS);
	reserve(nesting, count);
	count = MIN(count, nesting->capacity - 1 - nesting->depth);
	const uint32_t segment = innermost(nesting)->segment, exitless = last_exitless(nesting);
	struct plain_run run = {
		.functions = context->functions,
		.function_count = context->function_count,
		.first_ticks = slots->ticks,
		.first_ns = nesting_time(context, slots->ticks),
		.ns_per_tick =
			MIN(context->scale.ns_per_tick >> (40 - PLAIN_FRACTION_BITS), UINT32_MAX),
		.thread = nesting->thread,
		.base = nesting->frames[segment].stack,
		.depth = nesting->depth,
		.innermost = &nesting->frames[nesting->depth],
	};
	if (run.first_ns < nesting->time_ns)
		return 0;
	// No exit is to match the first frame of the segment, or the callee of one that has no
	// exit.
	uint32_t floor = MAX(segment, exitless ? MIN(exitless + 1, nesting->depth) : 0);
	uint32_t floor_site = nesting->frames[floor].site;
	nesting->frames[floor].site = 0;
	size_t taken = context->omits_ends ? pass_on_begins(&run, slots, count, context->out) :
					     pass_on(&run, slots, count, context->out);
	nesting->frames[floor].site = floor_site;
	if (!taken)
		return 0;
	uint32_t depth = run.innermost - nesting->frames;
	for (uint32_t i = depth; i > segment && i + taken > depth; i--) {
		nesting->frames[i].segment = segment;
		nesting->frames[i].in_handler = false;
	}
	context->calls += (taken + depth - nesting->depth) / 2;
	nesting->depth = depth;
	nesting->time_ns = run.last_ns;
	return taken;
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

static int compare_drop(const void *function, const void *drop)
{
	uint64_t a = *(const uint64_t *)function, b = ((const struct journal_drop *)drop)->function;
	return (a > b) - (a < b);
}

void nesting_drop(struct nesting *nesting, struct nesting_context *context,
		  const struct journal_drop *drops, size_t count)
{
	GArray *depths = nesting->exitless;
	for (uint32_t depth = 1, place = 0; depth <= nesting->depth; depth++) {
		uint64_t function = nesting->frames[depth].site >> 1;
		if (place < depths->len && g_array_index(depths, uint32_t, place) == depth)
			place++;
		else if (bsearch(&function, drops, count, sizeof(*drops), compare_drop))
			g_array_insert_val(depths, place++, depth);
	}
	if (nesting->depth && last_exitless(nesting) == nesting->depth)
		nesting->time_ns = MAX(nesting->time_ns, nesting_time(context, drops->ticks));
	end_exitless(nesting, context);
}

uint64_t nesting_close(struct nesting *nesting, struct nesting_context *context, uint64_t time_ns)
{
	nesting->time_ns = MAX(nesting->time_ns, time_ns);
	while (nesting->depth)
		pop(nesting, context, EVENT_UNFINISHED);
	forget_aside(nesting);
	return nesting->time_ns;
}
