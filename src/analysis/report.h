// All that `rearview report` tells, as JSON; docs/reports.md lists the keys. It streams, and only
// reads the trace.
#pragma once

#include "trace/range.h"
#include "trace/timed_call.h"

struct report_options {
	struct range range;
	const char *function; // Adds `function`, and narrows the tree to it. May be NULL.
	bool tree;
	int32_t antagonists_tid; // 0 for none.
};

typedef struct report report_t;

// Fails with ERROR_USAGE. What the options point to outlives the report.
struct report *report_new(const struct trace *trace, const struct report_options *options,
			  GError **error);
void report_free(struct report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(report_t, report_free)

// Takes all of a trace's events, and never fails.
struct sink *report_sink(struct report *report);
// A faster way in for calls, in place of the sink; NULL if the options need their times.
struct call_counter *report_counter(struct report *report);
// Once, after the last event. Fails if the trace lacks the function or thread asked for.
json_t *report_finish(struct report *report, GError **error);
