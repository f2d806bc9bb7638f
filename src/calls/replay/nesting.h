// Turns one thread's entries and exits into nested spans, by their stack pointers.
//
// An event at or above a frame shows that the frame is gone, so longjmp and exceptions need no
// probes. An event far from every frame is on another stack, a coroutine's or a signal
// handler's, and begins a segment on top of the frames that led there. When control leaves a
// segment that still has frames it is set aside, and a later event near it takes it up again.
#pragma once

#include "base/clock.h"
#include "calls/journal.h"
#include "calls/replay/plain.h"
#include "trace/sink.h"

// What the nestings of one journal share.
struct nesting_context {
	struct emitter *out;
	const uint32_t
		*functions; // For each of the journal's ids, the trace's or UNKNOWN_FUNCTION.
	uint32_t function_count;
	struct clock_scale scale; // To trace time.
	uint64_t latest_ns; // No event can be later.
	uint64_t calls, inferred_ends, bad_slots;
	bool omits_ends; // Most ends are left out, and begins have their depth instead.
};

struct nesting *nesting_new(uint32_t thread);
void nesting_free(struct nesting *nesting);

// Trace time, within the bounds of the trace.
uint64_t nesting_time(const struct nesting_context *context, uint64_t ticks);

// Begins with these frames in progress. The nesting must be closed.
void nesting_open(struct nesting *nesting, struct nesting_context *context,
		  const struct journal_lane *lane, const struct journal_start *start,
		  const struct journal_frame *frames, size_t count);
void nesting_feed(struct nesting *nesting, struct nesting_context *context,
		  const struct ring_slot *slots, size_t count);
// Ends the calls of functions that lost their probes at one time: each at once, or when its callee
// returns. They would otherwise seem to make the calls that come after them.
void nesting_drop(struct nesting *nesting, struct nesting_context *context,
		  const struct journal_drop *drops, size_t count);
// Ends the calls in progress, no earlier than the last event. Returns the time.
uint64_t nesting_close(struct nesting *nesting, struct nesting_context *context, uint64_t time_ns);
