// For each function: how long its calls take, its slowest calls, and a fair draw of the others.
// Of a recursive function only the outermost calls count.
#pragma once

#include "trace/histogram.h"
#include "trace/range.h"

#define NO_FUNCTION UINT32_MAX

struct call {
	uint64_t start_ns, duration_ns;
	uint32_t thread, function;
	bool start_unseen, end_unseen;
	bool unfinished;
	bool idle; // Much of it was a wait for something to do, as in epoll_wait().
	bool sampled; // No call, but a run of samples that have the function on their stack.
};

static inline uint64_t call_end_ns(const struct call *call)
{
	return call->start_ns + call->duration_ns;
}

// How long both were in progress, on whatever threads.
static inline uint64_t calls_common_ns(const struct call *a, const struct call *b)
{
	uint64_t from_ns = MAX(a->start_ns, b->start_ns),
		 to_ns = MIN(call_end_ns(a), call_end_ns(b));
	return to_ns - MIN(from_ns, to_ns);
}

struct function_census {
	struct histogram durations; // Of the calls that were seen whole.
	GArray *drawn; // Some of those, as struct call; or NULL.
	GArray *slowest; // Of all in the range, slowest first; or NULL.
	uint64_t bar_ns; // What it takes to be among them.
};

struct census;

struct census *census_new(const struct trace *trace, const struct range *range,
			  size_t most_slowest);
void census_free(struct census *census);

// A thread that has a sample is taken to have its spans from samples.
void census_feed(struct census *census, const struct event *events, size_t count);

const struct function_census *census_of(const struct census *census, uint32_t function);
uint64_t census_last_ns(const struct census *census);
// From first to last sample of the thread with the most in the range; NO_THREAD if none has any.
struct call census_most_sampled(const struct census *census);
bool census_has_calls(const struct census *census);
