// Run queues over time, across all CPUs: how long some stood idle while threads waited on others.
//
// That needs all CPUs at one moment, but what a CPU was doing is certain only at its next switch.
// So changes wait in a queue of fixed size, where they can still be revised, before they count.
#pragma once

#include <stdint.h>

#include "analysis/states.h"

// A CPU is overloaded while it is busy and a thread waits for it, and idle while it neither runs
// nor has one waiting.
struct cpu_load_totals {
	uint64_t wall_ns; // Some CPU was idle and another overloaded.
	uint64_t per_cpu_ns; // The same, once for each such pair of CPUs.
	uint64_t per_thread_ns; // The same, once for each waiting thread that had an idle CPU.
	uint64_t idle_ns; // Summed over CPUs.
};

// Counts from `from_ns` to `to_ns` only.
struct cpu_load *cpu_load_new(uint64_t from_ns, uint64_t to_ns);
void cpu_load_free(struct cpu_load *load);

// Changes come in time order, and each returns a ticket. Ticket 0 is the start of the trace, where
// every CPU is unknown. A revision that comes too late holds from the oldest change still queued.
uint64_t cpu_load_use(struct cpu_load *load, uint64_t time_ns, uint16_t cpu, enum cpu_use use);
void cpu_load_revise_use(struct cpu_load *load, uint64_t ticket, uint16_t cpu, enum cpu_use use);
uint64_t cpu_load_enqueue(struct cpu_load *load, uint64_t time_ns, uint16_t cpu);
void cpu_load_dequeue(struct cpu_load *load, uint64_t time_ns, uint16_t cpu);
// In place of the dequeue: the thread may not have been waiting after all.
void cpu_load_cancel(struct cpu_load *load, uint64_t ticket, uint16_t cpu);

struct cpu_load_totals cpu_load_finish(struct cpu_load *load, uint64_t end_ns);
