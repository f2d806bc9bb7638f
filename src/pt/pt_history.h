// What branches and samples leave out: which thread ran on each CPU, and what it had mapped.
// Add everything, in any order; then seal it. A sealed history may be read from any thread.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define KERNEL_PID (-1)
#define NO_TID (-1)

// A mapping of code.
struct region {
	uint64_t time_ns;
	uint64_t start, end;
	uint64_t offset; // In the file.
	int32_t pid;
	const char *path; // Or a name such as "[vdso]" or "//anon".
	const char *build_id; // Or NULL.
	const uint8_t *image; // Its bytes if the recording holds them, as it can the kernel's.
};

// The time for which a thread had a CPU, or nobody else that was traced had it.
struct stint {
	uint64_t time_ns, end_ns;
	int32_t tid;
};

struct exec {
	uint64_t time_ns;
	int32_t tid;
};

// A process's mappings as they stand for a while.
struct view {
	uint64_t id; // Differs whenever the process or its mappings do.
	uint64_t end_ns;
};

struct pt_history *pt_history_new(void);
void pt_history_free(struct pt_history *history);

// Its strings are copied.
void pt_history_add_region(struct pt_history *history, const struct region *region);
void pt_history_add_thread(struct pt_history *history, int32_t pid, int32_t tid);
void pt_history_add_fork(struct pt_history *history, uint64_t time_ns, int32_t pid, int32_t parent);
void pt_history_add_exec(struct pt_history *history, uint64_t time_ns, int32_t pid);
// A thread comes onto the CPU; with NO_TID, one leaves it.
void pt_history_add_switch(struct pt_history *history, uint64_t time_ns, int32_t cpu, int32_t tid);
// Unless `whole_cpus` were traced, only the threads that were added can have been.
void pt_history_seal(struct pt_history *history, bool whole_cpus);

// The thread's own id if nothing says otherwise.
int32_t pt_history_pid(const struct pt_history *history, int32_t tid);
// NULL if nothing is known to be there.
const struct region *pt_history_region(const struct pt_history *history, int32_t pid,
				       uint64_t time_ns, uint64_t address);
struct view pt_history_view(const struct pt_history *history, int32_t pid, uint64_t time_ns);
// Its `tid` is NO_TID if the CPU has no switches at all.
struct stint pt_history_stint(const struct pt_history *history, int32_t cpu, uint64_t time_ns);
const GArray *pt_history_execs(const struct pt_history *history);
