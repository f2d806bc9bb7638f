// The threads that the states source has met, and the processes that it records.
//
// Tracepoints name a thread by its id in the first pid namespace, which is its key here. perf
// names the current thread in rearview's namespace, which is what a trace uses. Without
// tracepoints the two are the same.
#pragma once

#include <sys/types.h>

#include "sched/event_format.h"
#include "trace/event.h"

enum {
	TASK_NAME_BYTES = 16,
	TASK_CACHE_SLOTS = 1 << 10,
};

struct task {
	int32_t key;
	pid_t pid, tid; // 0 until known.
	uint64_t since_ns; // Of `state`.
	uint16_t cpu;
	uint8_t state;
	bool is_waking;
	int32_t waker;
	uint16_t waker_cpu;
	char name[TASK_NAME_BYTES + 1];
	bool name_is_inherited;
	// Of the snapshot being saved.
	bool is_used;
	uint8_t first_state;
	uint16_t first_cpu;
};

struct tasks {
	GHashTable *by_key;
	GHashTable *roots; // Recorded pid -> that of its ancestor which was added.
	bool keys_are_tids;
	struct task *cache[TASK_CACHE_SLOTS];
};

void tasks_init(struct tasks *tasks, bool keys_are_tids);
void tasks_clear(struct tasks *tasks);

struct task *tasks_find_or_add(struct tasks *tasks, int32_t key);

static inline struct task *tasks_get(struct tasks *tasks, int32_t key)
{
	struct task *task = tasks->cache[(uint32_t)key % TASK_CACHE_SLOTS];
	return G_LIKELY(task && task->key == key) ? task : tasks_find_or_add(tasks, key);
}

static inline void task_name(struct task *task, struct record_text name)
{
	if (G_LIKELY(name.size == TASK_NAME_BYTES)) {
		memcpy(task->name, name.text, TASK_NAME_BYTES);
	} else if (name.size) {
		memcpy(task->name, name.text, MIN(name.size, TASK_NAME_BYTES));
		task->name[MIN(name.size, TASK_NAME_BYTES)] = '\0';
	}
}

// Gives the task its ids in rearview's namespace.
void tasks_identify(struct tasks *tasks, struct task *task, pid_t pid, pid_t tid);
// Enters a thread as /proc shows it, unless its state is known already.
void tasks_add_present(struct tasks *tasks, pid_t pid, pid_t tid, uint64_t now_ns);
// The root of a recorded process, or 0.
pid_t tasks_root_of(const struct tasks *tasks, pid_t pid);
// The tid that a trace gives the task. For one outside rearview's namespace that is its key,
// raised above every real tid.
int32_t tasks_public_tid(const struct tasks *tasks, const struct task *task);
// Forgets the tasks not heard of since then, but for the living threads of recorded processes.
void tasks_prune(struct tasks *tasks, uint64_t before_ns);

bool in_first_pid_namespace(void);
