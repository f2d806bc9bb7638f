// Records ftrace events on every CPU, in an instance of its own. The steps come in this order.
#pragma once

#include "sched/archive_pack.h"

struct collector_options {
	const char *const
		*events; // NULL-terminated patterns, as tracefs_match_events() takes them.
	uint64_t buffer_bytes; // For each CPU.
	bool keep_last; // Overwrite the oldest events, and read the buffers only at the end.
	const char *trace_root; // NULL to find or mount tracefs.
	const char *devices_root;
};

typedef struct ftrace_collector ftrace_collector_t;

// Checks the options and the privilege, and changes nothing. `options` outlive the collector.
struct ftrace_collector *ftrace_collector_new(const struct collector_options *options,
					      GError **error);
// Leaves tracefs as it was found.
void ftrace_collector_free(struct ftrace_collector *collector);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ftrace_collector_t, ftrace_collector_free)

bool ftrace_collector_start(struct ftrace_collector *collector, GError **error);
// Collects until `stop_fd` is readable, or clock_now_ns() reaches `until_ns`. After a failure, what
// came before can still be stopped and written.
bool ftrace_collector_run(struct ftrace_collector *collector, int stop_fd, uint64_t until_ns,
			  GError **error);

struct collected {
	struct capture *capture; // These two belong to the collector.
	struct archive_extras extras;
	struct cpu_stats totals;
	size_t cpu_count;
};

// Ends the recording. The result is valid even after a failure, and marks what is missing.
bool ftrace_collector_stop(struct ftrace_collector *collector, struct collected *result,
			   GError **error);
