// What states.c shares with its fast path, states_usual.c.
#pragma once

#include "analysis/state_totals.h"

struct thread_slot {
	struct state_span span;
	uint64_t ticket; // Of its place in a run queue.
	// A first wakeup can also hit a thread that is still running. Until its CPU's first switch
	// rules that out, the span before, from `unsure_from_ns`, is held back.
	uint64_t unsure_from_ns;
	bool unsure;
	bool seen;
	bool listed; // In `known`.
};

struct cpu_slot {
	struct cpu_span span;
	uint64_t ticket;
	uint64_t whole_from_ns; // If `unresolved`: no switch is missing from here on.
	bool unresolved;
	bool seen;
};

struct states {
	struct states_listener *listener;
	struct cpu_load *load;
	struct thread_slot *threads;
	struct cpu_slot *cpus;
	size_t thread_count, cpu_count;
	GArray *known; // The threads that a loss would affect.
	uint64_t now_ns;
	uint64_t whole_from_ns; // The end of the last loss on any CPU.
	uint64_t all_whole_from_ns; // The same for a loss on all.
	uint64_t broken_links;
	bool has_switches;
	bool woke_twice; // Before any switch, this shows that none are being recorded.
};

// Takes events while they are switches and wakeups that leave nothing in doubt, and returns how
// many. The listener must have totals and nothing else.
size_t states_take_usual(struct states *states, const struct event *events, size_t count);
