// The Intel PT data of a perf.data: its settings, and its buffers sorted into streams.
#pragma once

#include "perf/perf_file.h"
#include "pt/stream.h"
#include "pt/timing.h"

struct auxtrace {
	bool present;
	bool whole_cpus; // Whoever ran was traced, and not only chosen threads.
	struct timing_settings timing;
	GPtrArray *queues; // Of struct queue.
	GArray *losses;
	GError *refusal;
};

struct tsc_range {
	uint64_t after, until;
};

void auxtrace_init(struct auxtrace *aux);
void auxtrace_clear(struct auxtrace *aux);

// Passes over records of other kinds. Sets `refusal` for a trace that cannot be decoded.
void auxtrace_add(struct auxtrace *aux, const struct perf_file *file,
		  struct perf_file_record *record);

// An array of struct stream. With `ranges`, of only the buffers that perf read in one of them,
// and of the earlier ones that those continue.
GPtrArray *auxtrace_streams(const struct auxtrace *aux, const GArray *ranges);
