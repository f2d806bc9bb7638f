// The `perf record` command line for Intel PT, as magic-trace has proven it.
#pragma once

#include "pt/pmu.h"
#include "source/source.h"

// The descriptors that perf gets for commands and for its answers.
enum {
	PERF_CONTROL_FD = 3,
	PERF_ACK_FD = 4,
};

// MAJOR * 1000 + MINOR.
enum perf_version {
	PERF_SNAPSHOTS_AT_EXIT = 5004,
	PERF_COPIES_KCORE = 5005,
	PERF_TAKES_COMMANDS = 5010,
	PERF_ANSWERS_PING = 5012,
};

typedef struct perf_invocation {
	const char *program;
	unsigned version;
	char *events;
	bool per_thread, main_thread;
	bool snapshots;
	bool kcore;
	uint64_t pages; // 0 for perf's default.
	GPtrArray *notices; // Where it had to depart from the options.
} perf_invocation_t;

// From the output of `perf --version`; 0 if that names none.
unsigned perf_version_parse(const char *text);

// `program` is borrowed. Fails with ERROR_USAGE. Clear the command in any case.
bool perf_invocation_init(struct perf_invocation *command, const char *program, unsigned version,
			  const struct pt_pmu *pmu, const struct source_options *options,
			  GError **error);
void perf_invocation_clear(struct perf_invocation *command);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(perf_invocation_t, perf_invocation_clear)

// `pids` is an array of pid_t.
char **perf_invocation_words(const struct perf_invocation *command, const char *output,
			     const GArray *pids);
