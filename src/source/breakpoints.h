// Watch events from perf's hardware breakpoints, on every thread and descendant of a process.
// Nothing in the process changes, and the kernel removes the breakpoints if rearview dies. Each
// hit costs the thread some microseconds, and a thread has room for four addresses.
#pragma once

#include "source/source.h"

typedef struct breakpoints breakpoints_t;

// Both arguments outlive it.
struct breakpoints *breakpoints_new(const struct source_options *options, struct source_host *host,
				    GError **error);
void breakpoints_free(struct breakpoints *breakpoints);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(breakpoints_t, breakpoints_free)

// Follows a process from now on: breakpoints_poll() sets breakpoints in the code that it maps and
// in the programs that it and its children run, a moment after each appears.
bool breakpoints_follow(struct breakpoints *breakpoints, pid_t pid, GError **error);
// Sets those of the code that it has mapped by now. Returns how many it then has, or -1.
int breakpoints_arm(struct breakpoints *breakpoints, pid_t pid, GError **error);

// Reports the events so far.
void breakpoints_poll(struct breakpoints *breakpoints);
// As source_type.call_is_open.
bool breakpoints_call_is_open(struct breakpoints *breakpoints, pid_t tid, uint32_t stack);

// Makes the kernel send `signal` to a thread whenever it comes to `address`, until the returned
// descriptor is closed. -1, with errno set, on failure.
int breakpoint_signal_at(pid_t tid, uint64_t address, int signal);
