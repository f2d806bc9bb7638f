// Turns scheduler events into what each thread and each CPU was doing, as a stream.
//
// A span is reported when it ends. Those of one thread, and those of one CPU, come in time order
// and cover the trace from zero to its end without holes; a span may be empty. The first event of
// a thread or CPU also decides, where it can, what came before. Time that lost events or a broken
// chain of switches leave in doubt is STATE_UNKNOWN. Memory grows with threads and CPUs only.
//
// A switch or wakeup marked EVENT_INFERRED is none: it states what `thread` or `id` was already
// doing where a record begins. A GAP_LOST_SCHED so marked is no loss of its own: it is the time
// before a record begins, or prolongs another.
#pragma once

#include "trace/event.h"

#include <stddef.h>

struct state_totals;

struct state_span {
	uint64_t from_ns, to_ns;
	// Runnable: when the wait began. A migration ends the span but not the wait.
	uint64_t ready_ns;
	uint32_t thread;
	// Asleep (state_is_asleep()): the thread whose wakeup ended the span. Runnable: the waker
	// if `woken`, else the thread that took the CPU. NO_THREAD for an interrupt, or if unknown.
	uint32_t by;
	uint16_t cpu; // Where it ran, queued or last ran; NO_CPU if unknown.
	int16_t priority;
	uint8_t state; // enum thread_state. STATE_DEAD also covers the time before a thread's
		       // birth.
	uint8_t next; // The state that follows; STATE_UNKNOWN at the end of the trace.
	// Runnable: the wait began with a wakeup, not a preemption. Asleep: a wakeup event ended
	// it; without one (in a partial record) the span includes the wait for a CPU.
	bool woken;
};

static inline bool state_is_asleep(enum thread_state state)
{
	return state >= STATE_SLEEPING;
}

enum cpu_use {
	CPU_UNKNOWN, // In a partial record, also whenever none of its threads ran.
	CPU_IDLE,
	CPU_BUSY,
};

struct cpu_span {
	uint64_t from_ns, to_ns;
	uint32_t thread; // NO_THREAD unless busy.
	uint16_t cpu;
	uint8_t use; // enum cpu_use
};

// Embed this as the first member. Any member may be NULL.
struct states_listener {
	void (*thread_span)(struct states_listener *listener, const struct state_span *span);
	void (*cpu_span)(struct states_listener *listener, const struct cpu_span *span);
	struct state_totals *totals; // Adds up the spans, and is fastest without the two above.
};

struct states *states_new(struct states_listener *listener);
void states_free(struct states *states);

// Takes any events, and passes over those that are not the scheduler's.
void states_feed(struct states *states, const struct event *events, size_t count);
// Ends every span at `end_ns`, or at the last scheduler event if that is later.
void states_finish(struct states *states, uint64_t end_ns);

// The span that a thread is in, with `to_ns` unset. A later event may yet make it unknown.
struct state_span states_current(const struct states *states, uint32_t thread);
// Whether any event has named it.
bool states_has_thread(const struct states *states, uint32_t thread);
bool states_has_cpu(const struct states *states, uint16_t cpu);
// How often a switch contradicted the one before it, which means that one is missing. With totals,
// only those in their range count.
uint64_t states_broken_links(const struct states *states);
