// A running `perf record`. It has its own process group, and ends if its parent dies.
#pragma once

#include "base/error.h"

typedef struct perf_process perf_process_t;

// Runs `PROGRAM --version`.
bool perf_find_version(const char *program, unsigned *version, GError **error);

// Returns once perf is recording. `output` is the perf.data that `words` name.
struct perf_process *perf_process_start(char **words, unsigned version, const char *output,
					GError **error);
// Stops perf if it still runs.
void perf_process_free(struct perf_process *perf);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(perf_process_t, perf_process_free)

// Readable when perf_process_poll() has work. It is closed when perf ends.
int perf_process_fd(const struct perf_process *perf);
bool perf_process_ended(const struct perf_process *perf);

// These fail, quoting perf, if it has failed. Its ending along with its targets is no failure.
bool perf_process_poll(struct perf_process *perf, GError **error);
// Returns once the rings are in the file.
bool perf_process_snapshot(struct perf_process *perf, GError **error);
bool perf_process_stop(struct perf_process *perf, GError **error);
