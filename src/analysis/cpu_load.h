// Run queues over time, across all CPUs: how long some stood idle while threads waited on others.
//
// That needs all CPUs at one moment, but what a CPU was doing is certain only at its next switch.
// So changes wait in a queue of fixed size, where they can still be revised, before they count.
#pragma once

#include <glib.h>

#include "analysis/states.h"

// A CPU is overloaded while it is busy and a thread waits for it, and idle while it neither runs
// nor has one waiting.
struct cpu_load_totals {
	uint64_t wall_ns; // Some CPU was idle and another overloaded.
	uint64_t per_cpu_ns; // The same, once for each such pair of CPUs.
	uint64_t per_thread_ns; // The same, once for each waiting thread that had an idle CPU.
	uint64_t idle_ns; // Summed over CPUs.
};

enum {
	CPU_LOAD_QUEUE = 1 << 14,
	CPU_LOAD_SAME_USE = CPU_BUSY + 1,
};

// All that happens to one CPU at one moment.
struct cpu_change {
	uint64_t time_ns;
	int32_t waiting; // How many more threads wait.
	uint16_t cpu;
	uint16_t use; // enum cpu_use, or CPU_LOAD_SAME_USE.
};

struct cpu_load {
	uint64_t oldest, newest; // Tickets.
	uint64_t counted_ns, to_ns;
	struct cpu_load_totals totals;
	int64_t idle, overloaded, waiting; // At `counted_ns`; `waiting` is on overloaded CPUs.
	struct cpu_change queue[CPU_LOAD_QUEUE];
	struct {
		int32_t waiting, use;
	} cpus[NO_CPU + 1];
};

// Counts from `from_ns` to `to_ns` only.
struct cpu_load *cpu_load_new(uint64_t from_ns, uint64_t to_ns);
void cpu_load_free(struct cpu_load *load);

// Changes come in time order, and each returns a ticket. Ticket 0 is the start of the trace, where
// every CPU is unknown.
uint64_t cpu_load_change(struct cpu_load *load, uint64_t time_ns, uint16_t cpu, unsigned use,
			 int32_t waiting);

// For a hot loop: room for `*count` changes, at least one, whose tickets follow `newest`. The
// caller fills some and adds their number to that.
struct cpu_change *cpu_load_room(struct cpu_load *load, size_t *count);

// Corrects a change. If that comes too late, it holds from the oldest change still queued.
void cpu_load_revise(struct cpu_load *load, uint64_t ticket, uint16_t cpu, unsigned use,
		     int32_t waiting);

struct cpu_load_totals cpu_load_finish(struct cpu_load *load, uint64_t end_ns);
