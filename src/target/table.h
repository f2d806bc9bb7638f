// The records of traced threads and processes. Private to src/target.
#pragma once

#include "target/target.h"

struct target {
	struct target_client *client;
	GPtrArray *processes;
};

#define notify(thread, callback, ...)                                              \
	do {                                                                       \
		struct target_client *client_ = (thread)->process->target->client; \
		if (client_->callback)                                             \
			client_->callback(client_, thread, ##__VA_ARGS__);         \
	} while (0)

// The process must get a thread before anything else happens.
struct target_process *table_add_process(struct target *target, pid_t pid);
// Opens its memory, again after an exec.
void table_open_memory(struct target_process *process);

struct target_thread *table_add_thread(struct target_process *process, pid_t tid);
// Of any target.
struct target_thread *table_find_thread(pid_t tid);
struct target_process *table_find_process(pid_t pid);
GList *table_threads(void);
void table_rename_thread(struct target_thread *thread, pid_t tid);
// Tells the client, and frees the thread, and its process with the last one.
void table_remove_thread(struct target_thread *thread);
