// The watched calls that one thread is in. Finding one near the top, or finding that there is none,
// takes the same time at any depth.
#pragma once

#include "record/hits.h"

// The time that a call spends in one function, up to a tail call or its return.
struct leg {
	const char *callee; // NULL in the watched function.
	uint64_t from_ns, to_ns;
};

struct open_call {
	struct watch_event entry;
	struct leg leg, longest; // The present one, and the longest before it in a callee.
	bool jumping; // It has made a tail call, whose entry is yet to come.
	struct hit *hit; // If it has fired already.
	// It is known to have been too slow, and in progress, at this time; or 0. So it can fire
	// even if its exit is lost or skipped.
	uint64_t proved_ns;
	bool gone; // Its frame has been left. The exit may still be on its way.
};

// Starts as all zeroes.
struct open_calls {
	struct open_call *list; // The innermost last.
	size_t count, capacity;
	GHashTable *frames; // How many of the first `indexed` have each watch and frame.
	size_t indexed;
};

void open_calls_clear(struct open_calls *calls);

// Returns a place on top for the caller to fill. Beyond a limit, the older half is forgotten.
struct open_call *open_calls_push(struct open_calls *calls);
void open_calls_remove(struct open_calls *calls, const struct open_call *call);

// The innermost of the top `reach` calls that has this frame. Coroutines return out of turn.
struct open_call *open_calls_find(struct open_calls *calls, uint32_t watch, uint32_t stack,
				  size_t reach);
