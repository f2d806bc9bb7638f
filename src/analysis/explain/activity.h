// When each thread was not running, and why, and who had each CPU. Kept in memory.
#pragma once

#include "trace/sink.h"

enum time_kind {
	TIME_CPU,
	TIME_BLOCKED,
	TIME_PREEMPTED,
	TIME_THROTTLED,
	TIME_TRACER,
	TIME_UNKNOWN,
	TIME_KINDS,
};

const char *time_kind_name(enum time_kind kind);

// A time of one thread's, or in a CPU's turns, of the thread `by`.
struct stretch {
	uint64_t from_ns, to_ns;
	uint32_t by; // Blocked: the waker, or NO_THREAD.
	uint16_t cpu;
	uint8_t kind; // enum time_kind
	uint8_t state; // enum thread_state
};

struct activity;

struct activity *activity_new(const struct trace *trace);
void activity_free(struct activity *activity);

void activity_feed(struct activity *activity, const struct event *events, size_t count);
// The rest is for after this.
void activity_finish(struct activity *activity, uint64_t end_ns);

// Arrays of struct stretch, in time order. A thread's have no holes, and last for ever.
const GArray *activity_of_thread(const struct activity *activity, uint32_t thread);
const GArray *activity_of_cpu(const struct activity *activity, uint16_t cpu);
GArray *stretches_new(void);
// The index of the first that ends after `time_ns`.
size_t stretches_find(const GArray *stretches, uint64_t time_ns);
// Appends the parts of `stretches` that lie within `limits`.
void stretches_append_within(GArray *out, const GArray *stretches, const struct stretch *limits);

bool activity_has_states(const struct activity *activity);
// False for a record of chosen threads only, which names no wakers and no other programs.
bool activity_has_wakers(const struct activity *activity);
