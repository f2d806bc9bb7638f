// The fields of a perf record that its event's settings choose.
#pragma once

#include "perf/perf_file.h"

struct perf_fields {
	const struct perf_file_event *event;
	int32_t pid, tid, cpu; // -1 if not given.
	uint64_t time_ns;
	// The rest are in samples only.
	uint64_t ip, period;
	struct cursor chain; // Addresses and PERF_CONTEXT_ marks, the innermost first.
	struct cursor branches; // Of struct perf_branch_entry.
	struct cursor registers; // Those of attr.sample_regs_user, for a 64-bit thread.
	struct cursor stack;
};

// False if the record is too short for its fields.
bool perf_fields_of_sample(const struct perf_file *file, const struct perf_file_record *record,
			   struct perf_fields *sample);
// What the kernel appends to its other records.
struct perf_fields perf_fields_of_other(const struct perf_file *file,
					const struct perf_file_record *record);
