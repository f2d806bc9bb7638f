// Most waits restart by themselves after a ptrace stop. epoll_wait() and its kin fail with EINTR
// instead, also for a signal that the program ignores. This makes them restart too.
//
// A restarted wait starts its timeout again, so its deadline is fixed at the first interruption
// and the tracer ends the wait then. No argument is changed, so the tracer may die at any step.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct target_thread;

struct restart {
	uint64_t deadline_ns; // Not 0 while a restarted wait is followed by system call stops.
	uint64_t number, pc, sp; // Tell that wait from the next.
	// The thread is in that wait, so the deadline is to be enforced. Anywhere else, halting it
	// would end nothing and only keep it from running.
	bool waiting;
};

// At a halt or a signal: hides the interruption, unless a handler is about to run.
void restart_hide_interruption(struct target_thread *thread);
// At a system call stop. Returns whether the thread must halt before it goes on.
bool restart_follow(struct target_thread *thread);
