// The scheduler's part of a report. docs/scheduler.md describes the JSON.
//
// It only reads the trace. The note `topology`, where a trace has it, is an array of
// {cpu, node, package, core, thread}, all numbers, in the order of `cpu`. The note `bystanders`
// lists the tids of other programs' threads that a recording of one program saw on the CPUs.
#pragma once

#include "trace/sink.h"

struct sched_report_options {
	uint64_t from_ns, to_ns; // `to_ns` is UINT64_MAX for the end of the trace.
	int32_t antagonists_tid; // Also list who ran while this thread waited; 0 for nobody.
	// Which of the first `thread_count` threads get rows; NULL for all but bystanders. It
	// outlives the report.
	const bool *threads;
	size_t thread_count;
};

typedef struct sched_report sched_report_t;

struct sched_report *sched_report_new(const struct trace *trace,
				      const struct sched_report_options *options);
void sched_report_free(struct sched_report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sched_report_t, sched_report_free)

// Takes all of a trace's events, not only those in the range, and never fails.
struct sink *sched_report_sink(struct sched_report *report);

// Call it once, after the last event. The object always has `threads` (with unknown time for a
// thread that has no states) and `events`. With scheduler events it also has `processes`, `cpus`,
// `utilisation`, `wakeup_latency`, `wakers` and `scheduler`, and `antagonists` if asked for.
// Fails only if the trace has no thread `antagonists_tid`.
json_t *sched_report_finish(struct sched_report *report, GError **error);
