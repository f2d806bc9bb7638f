#include "sched/tasks.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/io.h"

#define FIRST_PID_NAMESPACE_INODE 0xEFFFFFFC // PROC_PID_INIT_INO

enum {
	PID_LIMIT = 1 << 22,
	// Fields of /proc/TID/stat, counted from the one after the name.
	STAT_STATE = 0,
	STAT_CPU = 36,
};

bool in_first_pid_namespace(void)
{
	struct stat status;
	return stat("/proc/self/ns/pid", &status) != 0 ||
	       status.st_ino == FIRST_PID_NAMESPACE_INODE;
}

void tasks_init(struct tasks *tasks, bool keys_are_tids)
{
	*tasks = (struct tasks){ .by_key = g_hash_table_new_full(NULL, NULL, NULL, g_free),
				 .roots = g_hash_table_new(NULL, NULL),
				 .keys_are_tids = keys_are_tids };
}

void tasks_clear(struct tasks *tasks)
{
	g_clear_pointer(&tasks->by_key, g_hash_table_unref);
	g_clear_pointer(&tasks->roots, g_hash_table_unref);
}

struct task *tasks_find_or_add(struct tasks *tasks, int32_t key)
{
	struct task *task = g_hash_table_lookup(tasks->by_key, GINT_TO_POINTER(key));
	if (!task) {
		task = g_new(struct task, 1);
		*task = (struct task){ .key = key, .cpu = NO_CPU, .first_cpu = NO_CPU };
		g_hash_table_insert(tasks->by_key, GINT_TO_POINTER(key), task);
	}
	return tasks->cache[(uint32_t)key % TASK_CACHE_SLOTS] = task;
}

// Until its key is known, a thread that /proc showed goes by its negated tid.
void tasks_identify(struct tasks *tasks, struct task *task, pid_t pid, pid_t tid)
{
	task->pid = pid;
	task->tid = tid;
	if (!tasks->keys_are_tids && g_hash_table_remove(tasks->by_key, GINT_TO_POINTER(-tid)))
		tasks->cache[(uint32_t)-tid % TASK_CACHE_SLOTS] = NULL;
}

// R stands both for running and for waiting, so it tells nothing.
static enum thread_state state_of_letter(char letter)
{
	switch (letter) {
	case 'S':
		return STATE_SLEEPING;
	case 'D':
		return STATE_UNINTERRUPTIBLE;
	case 'T':
	case 't':
		return STATE_STOPPED;
	case 'Z':
		return STATE_DEAD;
	default:
		return STATE_UNKNOWN;
	}
}

void tasks_add_present(struct tasks *tasks, pid_t pid, pid_t tid, uint64_t now_ns)
{
	g_autofree char *text = file_text("/proc/%d/task/%d/stat", pid, tid);
	const char *open = text ? strchr(text, '(') : NULL;
	const char *close = open ? strrchr(open, ')') : NULL;
	g_auto(GStrv) fields = close && close[1] ? g_strsplit(close + 2, " ", 0) : NULL;
	if (!fields || g_strv_length(fields) <= STAT_CPU)
		return;
	struct task *task = tasks_get(tasks, tasks->keys_are_tids ? tid : -tid);
	task->pid = pid;
	task->tid = tid;
	task_name(task, (struct record_text){ open + 1, close - open - 1 });
	if (task->state == STATE_UNKNOWN) {
		task->state = state_of_letter(*fields[STAT_STATE]);
		task->cpu = strtol(fields[STAT_CPU], NULL, 10);
		task->since_ns = now_ns;
	}
}

pid_t tasks_root_of(const struct tasks *tasks, pid_t pid)
{
	return GPOINTER_TO_INT(g_hash_table_lookup(tasks->roots, GINT_TO_POINTER(pid)));
}

int32_t tasks_public_tid(const struct tasks *tasks, const struct task *task)
{
	if (task->tid)
		return task->tid;
	return tasks->keys_are_tids ? task->key : task->key + PID_LIMIT;
}

void tasks_prune(struct tasks *tasks, uint64_t before_ns)
{
	GHashTableIter iterator;
	void *value;
	g_hash_table_iter_init(&iterator, tasks->by_key);
	while (g_hash_table_iter_next(&iterator, NULL, &value)) {
		const struct task *task = value;
		if (task->since_ns < before_ns &&
		    (task->state == STATE_DEAD || !tasks_root_of(tasks, task->pid)))
			g_hash_table_iter_remove(&iterator);
	}
	memset(tasks->cache, 0, sizeof(tasks->cache));

	g_autoptr(GHashTable) present = g_hash_table_new(NULL, NULL);
	g_hash_table_iter_init(&iterator, tasks->by_key);
	while (g_hash_table_iter_next(&iterator, NULL, &value))
		g_hash_table_add(present, GINT_TO_POINTER(((struct task *)value)->pid));
	g_hash_table_iter_init(&iterator, tasks->roots);
	while (g_hash_table_iter_next(&iterator, &value, NULL))
		if (!g_hash_table_contains(present, value))
			g_hash_table_iter_remove(&iterator);
}
