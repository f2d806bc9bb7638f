// Calls without their place in time, in any order, for a consumer that only sums them up. A
// reader that knows whole calls hands these over far faster than begin and end events.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct timed_call {
	uint64_t duration_ns;
	uint32_t function;
	uint32_t caller; // Its function plus one; 0 for none.
	bool outermost; // No other call of the function holds it.
	uint8_t flags; // Those of its begin, and of its end except EVENT_CONTINUED.
};

// A consumer embeds this.
struct call_counter {
	// May run on another thread, until the reading ends, so it must leave the trace alone. The
	// calls' functions and callers are among the first `function_count`.
	void (*take)(struct call_counter *counter, const struct timed_call *calls, size_t count,
		     uint32_t function_count);
	uint64_t latest_ns; // When the last call ended; set by the end of the reading.
};

// Tells recursion on one thread. All zeroes at first; free `until_ns` with g_free().
struct recursion {
	uint64_t *until_ns; // By function: when its outermost call ends.
	size_t size;
};

// Returns whether the call is the function's outermost. With an `end_ns` of UINT64_MAX, such a
// call must later get recursion_leave().
static inline bool recursion_enter(struct recursion *recursion, uint32_t function,
				   uint64_t start_ns, uint64_t end_ns)
{
	if (G_UNLIKELY(function >= recursion->size)) {
		size_t size = (size_t)function + function / 4 + 16;
		recursion->until_ns = g_renew(uint64_t, recursion->until_ns, size);
		memset(recursion->until_ns + recursion->size, 0,
		       (size - recursion->size) * sizeof(uint64_t));
		recursion->size = size;
	}
	uint64_t *until_ns = &recursion->until_ns[function];
	bool outermost = *until_ns <= start_ns;
	*until_ns = outermost ? end_ns : *until_ns;
	return outermost;
}

static inline void recursion_leave(struct recursion *recursion, uint32_t function)
{
	recursion->until_ns[function] = 0;
}
