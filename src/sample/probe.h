// Looks at a thread through /proc, which neither stops nor wakes it.
//
// The scheduler counts how long a thread ran and how long it waited for a CPU; the rest it slept.
// Samples are handed out against those three accounts, so their totals hold even when looks come
// late, and a look only decides which stack the time goes to.
#pragma once

#include "sample/sampler.h"
#include "target/transfer.h"

struct sampler_probe {
	pid_t pid, tid;
	int schedstat_fd, syscall_fd; // Opened at the first look.
	uint64_t looked_ns, run_ns, wait_ns, slices; // At the last look.
	uint64_t run_asleep_ns; // `run_ns` when it was last seen asleep.
	bool asleep;
	bool stack_taken; // Of the present sleep.
	int64_t run_due_ns, wait_due_ns, sleep_due_ns; // Time that has no samples yet.
	uint64_t stack_top;
	const struct transfer *transfer; // NULL without ptrace.
};

// The time of a `newborn` thread counts from its birth; that of another, from the first look.
void probe_init(struct sampler_probe *probe, pid_t pid, pid_t tid, bool newborn);
void probe_clear(struct sampler_probe *probe);

// Returns whether the thread is running, or could be. When wall time is sampled, adds the
// samples for its time off the CPU.
bool probe_look(struct sampler_probe *probe, struct sampling *sampling, struct sample_space *space,
		struct sample_track *track);

// For a thread that was stopped after a look found it running: how many samples it is due.
uint64_t probe_take_running(struct sampler_probe *probe, uint64_t period_ns);

// When to look at the threads first. A sample stands for a period, so none is due before one has
// passed.
uint64_t probe_first_round(uint64_t period_ns);
// When to look at the threads again, after a round that was due at `due_ns` and began at
// `start_ns`. With very many threads the rounds thin out.
uint64_t probe_next_round(uint64_t due_ns, uint64_t start_ns, uint64_t period_ns);
