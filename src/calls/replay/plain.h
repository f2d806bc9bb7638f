// The loops that take nearly all slots: an entry a little below the innermost frame, or that
// frame's own exit, in time order. nesting.c deals with the rest.
#pragma once

#include "calls/ring.h"
#include "trace/event.h"
#include "trace/tape.h"

#define UNKNOWN_FUNCTION UINT32_MAX

enum {
	// Within this of a segment's innermost frame, an event is on that segment's stack. A larger
	// frame begins a new segment, which nests just the same.
	NEAR_BELOW = 8192,
};

struct nested_frame {
	uint32_t stack, site; // As in the slot of its entry. No exit matches a site of 0.
	// The loops leave these two to their caller.
	uint32_t segment; // The index of its segment's first frame; 0 on the thread's own stack.
	bool in_handler; // Its segment is a signal handler's, which is never taken up again.
};

// Slots of one thread. The fields are whole words, for the loops to use from memory.
struct plain_run {
	const uint32_t *functions;
	uint64_t function_count;
	uint64_t first_ticks, first_ns;
	uint64_t ns_per_tick; // With PLAIN_FRACTION_BITS, in 32 bits.
	uint64_t thread, base; // Bytes of stack are counted from `base`.

	uint64_t depth; // Of the innermost frame, at first.

	// These move on. Above the innermost frame there must be room for one a slot.
	struct nested_frame *innermost;
	uint64_t last_ns;
};

enum {
	PLAIN_FRACTION_BITS = 30
};

// Each takes slots until one is not plain, and returns how many.
size_t plain_to_events(struct plain_run *run, const struct ring_slot *slots, size_t count,
		       struct event *events);
// Makes events of the entries only, with their depth, and counts them in `*made`.
size_t plain_to_begins(struct plain_run *run, const struct ring_slot *slots, size_t count,
		       struct event *events, size_t *made);
size_t plain_to_tape(struct plain_run *run, const struct ring_slot *slots, size_t count,
		     struct tape *tape);
