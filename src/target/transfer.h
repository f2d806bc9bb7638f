// Finishes the reads and writes that a ptrace stop cuts short.
//
// A blocking write() to a pipe that has made some progress does not restart after a stop: it
// returns what it has done, which few programs expect without a signal. The thread is sent through
// a stub in the padding of the vDSO, which transfers the rest and returns the sum, and which needs
// no tracer to do so. At every stop the thread is first taken out again, so that samples, signal
// handlers and core files see it where it was.
#pragma once

#include <stdint.h>

struct target_thread;

// One for each thread, zeroed at its birth and at exec.
struct transfer {
	uint64_t stub; // Its address, once it has been needed.
	uint64_t pc, sp; // Where the thread last entered it from.
};

// First at a halt or a signal: if the thread is in the stub, makes it a short transfer again.
void transfer_suspend(struct transfer *transfer, const struct target_thread *thread);
// Last at a halt (`signal` 0) or a signal: goes on with a short transfer, unless a handler is
// about to run, which cuts it short untraced too.
void transfer_resume(struct transfer *transfer, const struct target_thread *thread, int signal);

// Turns the registers of a thread that sleeps in the stub into those that it came with.
void transfer_see_through(const struct transfer *transfer, uint64_t *pc, uint64_t *sp);
