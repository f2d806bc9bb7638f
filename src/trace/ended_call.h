// Calls without their place in time, for a consumer that only sums them up. A reader that knows
// whole calls can hand these over at a third of the cost of a begin and an end event.
#pragma once

#include "trace/open_calls.h"

struct ended_call {
	uint64_t duration_ns, self_ns;
	uint32_t function;
	bool outermost; // No other call of the function holds it.
	uint8_t begin_flags, end_flags;
};

// A consumer embeds this.
struct call_counter {
	// `latest_ns` is when the latest of them ended.
	void (*take)(struct call_counter *counter, const struct ended_call *calls, size_t count,
		     uint64_t latest_ns);
};

// One for each thread; all zeroes at first. Its own time leaves out the self time of calls that
// have ended, so that in its own time, a call lasts its self time.
struct call_meter {
	uint64_t behind_ns;
	struct open_calls open;
};

// What a thread's stack keeps of a call in progress.
struct metered_call {
	uint64_t start_ns, own_start_ns;
	uint32_t function;
	uint8_t flags;
};

// The function must have been admitted to `meter->open`.
static inline struct metered_call call_meter_begin(struct call_meter *meter, uint32_t function,
						   uint64_t time_ns, uint8_t flags)
{
	meter->open.counts[function]++;
	return (struct metered_call){ time_ns, time_ns - meter->behind_ns, function, flags };
}

static inline struct ended_call call_meter_end(struct call_meter *meter,
					       const struct metered_call *call, uint64_t time_ns,
					       uint8_t flags)
{
	uint64_t self_ns = time_ns - meter->behind_ns - call->own_start_ns;
	meter->behind_ns += self_ns;
	return (struct ended_call){ time_ns - call->start_ns,
				    self_ns,
				    call->function,
				    open_calls_leave(&meter->open, call->function),
				    call->flags,
				    flags };
}
