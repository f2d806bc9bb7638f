// One recording by `perf record`, in one or several perf.data files, of Intel PT or of samples.
#pragma once

#include "formats/infile.h"
#include "perf/findings.h"
#include "pt/binaries.h"

typedef struct perf_data perf_data_t;

// `extra` and `search` are as for binaries_new().
struct perf_data *perf_data_new(struct trace *trace, const json_t *extra,
				const struct module_search *search, GError **error);
void perf_data_free(struct perf_data *data);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(perf_data_t, perf_data_free)

struct findings *perf_data_findings(struct perf_data *data);
struct binaries *perf_data_binaries(struct perf_data *data);

// Add the files in the order in which they were written. The bytes must outlive `data`.
bool perf_data_add_bytes(struct perf_data *data, const uint8_t *bytes, size_t size, GError **error);
// A file, or the folder that `--kcore` and `--threads` make. With `live`, perf may be writing it.
bool perf_data_add_path(struct perf_data *data, const char *path, bool live, GError **error);
bool perf_data_is_folder(const char *path);

// The following need all files to have been added.

// Keeps only what perf saved between these moments, and in other such periods.
void perf_data_keep(struct perf_data *data, struct clock_pair after, struct clock_pair until);
// Keeps only these processes.
void perf_data_keep_process(struct perf_data *data, int32_t pid);
// Leaves out what this process did before its first exec.
void perf_data_keep_from_exec(struct perf_data *data, int32_t pid);
// A moment on the recording's clock. Without Intel PT that must be CLOCK_MONOTONIC_RAW.
uint64_t perf_data_time_ns(const struct perf_data *data, struct clock_pair moment);

// How far back the kept packets go, on the recording's clock.
struct perf_reach {
	uint64_t from_ns; // UINT64_MAX if there are none.
	uint64_t whole_from_ns; // No stream has lost anything since; 0 if none ever did.
	uint64_t ring_bytes; // Of the stream that sets that time.
};

struct perf_reach perf_data_reach(const struct perf_data *data);

// Fills the findings, once. `progress` may be NULL.
bool perf_data_decode(struct perf_data *data, const struct infile *progress, GError **error);
