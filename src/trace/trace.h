// The tables that events point into. They only grow, and an entry exists before the first event
// that uses it. A thread's or process's name may still change afterwards. Not thread-safe.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

#define NO_STACK UINT32_MAX

// Strings are never NULL: what is unknown is "". They may hold any bytes.
struct trace_function {
	const char *name; // Demangled.
	const char *symbol; // Mangled, if that differs from the name.
	const char *module;
	const char *file;
	uint32_t line;
};

struct trace_thread {
	int32_t pid; // 0 if unknown.
	int32_t tid;
	const char *name;
};

// Stacks form a tree: a stack is its innermost frame and the stack of its caller.
struct trace_stack {
	uint32_t parent; // NO_STACK at the root.
	uint32_t function;
};

typedef struct trace trace_t; // The name that g_autoptr() needs.

struct trace *trace_new(void);
// Shares the tables and warnings of `whole`, but has notes of its own, and threads if asked.
// Making one, and giving it threads of the whole, changes nothing in that.
struct trace *trace_new_part(struct trace *whole, bool own_threads);
struct trace *trace_ref(struct trace *trace);
// Drops a reference.
void trace_free(struct trace *trace);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(trace_t, trace_free)

// Each _add copies its argument and returns the id of the entry, which an equal one shares. A
// pointer to an entry lasts until the next _add; its strings last as long as the trace.
uint32_t trace_add_function(struct trace *trace, const struct trace_function *function);
const struct trace_function *trace_function(const struct trace *trace, uint32_t id);
uint32_t trace_function_count(const struct trace *trace);

// Threads are told apart by tid. A pid of 0 or a NULL name leaves what is known as it is.
uint32_t trace_add_thread(struct trace *trace, int32_t pid, int32_t tid, const char *name);
const struct trace_thread *trace_thread(const struct trace *trace, uint32_t id);
// UINT32_MAX if there is none.
uint32_t trace_find_thread(const struct trace *trace, int32_t tid);
uint32_t trace_thread_count(const struct trace *trace);

void trace_name_process(struct trace *trace, int32_t pid, const char *name);
// The name given, else that of the main thread, else "".
const char *trace_process_name(const struct trace *trace, int32_t pid);

uint32_t trace_add_stack(struct trace *trace, uint32_t parent, uint32_t function);
const struct trace_stack *trace_stack(const struct trace *trace, uint32_t id);
uint32_t trace_stack_count(const struct trace *trace);

// The names of instants and counters.
uint32_t trace_add_name(struct trace *trace, const char *name);
const char *trace_name(const struct trace *trace, uint32_t id);
uint32_t trace_name_count(const struct trace *trace);

// Facts about the whole trace, as a JSON object that FXT keeps; docs/formats.md lists the keys.
// It is complete only once the last event has come.
json_t *trace_notes(const struct trace *trace);

// Something the user should hear about this input, such as that it is cut short. Said once.
void trace_warn(struct trace *trace, const char *format, ...) G_GNUC_PRINTF(2, 3);
const GPtrArray *trace_warnings(const struct trace *trace);
