// Calls as lines of text, in the format of Cosmopolitan's --ftrace:
//
//	FUN  4711     1'209'870       176   &load_config
//	RET  4711     1'391'004       176   &load_config (181'134 ns)
//
// The columns are the thread, nanoseconds since the start, bytes of stack in use, and the name
// after two spaces for each level.
#pragma once

#include "formats/outfile.h"
#include "trace/sink.h"

struct call_log_options {
	bool repeats; // Print a call even if the thread's last was of the same function.
	bool returns; // Without this ends are not needed, but each begin must have its depth.
	int64_t depth; // Levels to print; 0 for all.
};

typedef struct call_log call_log_t;

// Borrows the trace and the file. An empty batch writes the lines out, unless others went within
// the last 10 ms.
struct call_log *call_log_new(const struct trace *trace, struct outfile *file,
			      const struct call_log_options *options);
void call_log_free(struct call_log *log);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(call_log_t, call_log_free)

struct sink *call_log_sink(struct call_log *log);
bool call_log_flush(struct call_log *log, GError **error);
