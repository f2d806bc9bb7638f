// What /proc says about a process or thread.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct proc_status {
	char state; // R, S, D, T, t or Z.
	pid_t pid; // Of the thread's process.
	pid_t parent;
	pid_t tracer;
	uid_t uid; // The effective one.
	bool kernel_thread;
	bool shadow_stack;
	bool no_new_privileges;
	unsigned seccomp_mode, seccomp_filters;
	uint64_t caught_signals; // Bit N - 1 for signal N.
	uint64_t mapped_bytes, locked_bytes;
};

static inline bool proc_status_catches(const struct proc_status *status, int signal)
{
	return status->caught_signals >> (signal - 1) & 1;
}

// Fails unless the ids in /proc are those that system calls take here. With another pid
// namespace's, one process would be stopped and another written to.
bool proc_check_namespace(GError **error);

// False if there is no such thread.
bool proc_status_read(pid_t tid, struct proc_status *status);

// An id under which /proc shows the process's memory and files: its own, or that of another thread
// if its main thread has ended.
pid_t proc_live_id(pid_t pid);
// Whether no thread of it is left.
bool proc_has_ended(pid_t pid);

// Arrays of pid_t, empty if the process is gone.
GArray *proc_threads(pid_t pid);
// Leaves out the calling process and its parent: rearview may be a descendant of its target.
GArray *proc_children(pid_t pid);
// The same, in far less time on a busy machine, for a process whose threads are all stopped.
GArray *proc_children_of_stopped(pid_t pid);
// The process itself and then, unless `alone`, those children, theirs, and so on.
GArray *proc_family(pid_t pid, bool alone);
bool proc_same_memory(pid_t pid, pid_t other);
// Whether its parent or a child has the same address space, and is not traced by this thread.
bool proc_shares_memory(pid_t pid);

// A value from the process's auxiliary vector, or 0.
uint64_t proc_auxv(pid_t pid, uint64_t type);
// The NUL-separated words of `file` (cmdline or environ). Never NULL.
char **proc_words(pid_t pid, const char *file);
