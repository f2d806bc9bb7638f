// The records that say what the threads were called, what they had mapped and where they ran.
#pragma once

#include "perf/perf_file.h"
#include "pt/binaries.h"
#include "pt/pt_history.h"

struct sideband {
	struct pt_history *history;
	struct binaries *binaries; // Borrowed.
	GArray *namings;
	GStringChunk *names;
	bool has_switches;
	uint64_t lost_records;
};

void sideband_init(struct sideband *sideband, struct binaries *binaries);
void sideband_clear(struct sideband *sideband);

// Passes over records of other kinds.
void sideband_add(struct sideband *sideband, const struct perf_file *file,
		  struct perf_file_record *record);
// The kernel's code, from the copy of /proc/kcore that `perf record --kcore` makes. The bytes
// must outlive the history.
bool sideband_add_kcore(struct sideband *sideband, const uint8_t *data, size_t size,
			GError **error);

// Gives the trace's threads their last names.
void sideband_name_threads(struct sideband *sideband, struct trace *trace);
