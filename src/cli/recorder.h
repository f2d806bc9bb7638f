// The steps that every recording command shares: `run`, `attach`, `log` and `profile`.
//
//	int status;
//	struct recording *recording = recorder_start(&options, STEPS_ALL, &status);
//	if (!recording)
//		return status;
//	if (recording_decode(recording, trace, sink, &error))
//		... finish the output, perhaps setting `error` ...
//	return recorder_end(recording, &options, error);
#pragma once

#include "cli/options.h"
#include "record/recording.h"

// Each fills the struct named beside it.
extern const struct option_group pid_options; // struct pid_list: --pid, -p
extern const struct option_group selection_options; // struct source_options: --only, --skip
extern const struct option_group thread_options; // The same: --main-thread, --no-children
extern const struct option_group search_options; // struct module_search: --debug-dir

// The default of `duration_ns`, which tells an absent --duration from one of 0.
#define DURATION_NOT_GIVEN UINT64_MAX

// For a command that takes either a PROGRAM or --pid: puts the one that was given into `options`,
// and settles the duration. `event` is what --duration 0 would leave no time for: "a call".
bool recorder_choose(struct recording_options *options, char **program, const struct pid_list *pids,
		     const char *event, GError **error);

// Which of the lines in brackets to print.
enum recorder_steps {
	STEPS_NONE,
	STEPS_ENDS, // That recording has begun, and has finished.
	STEPS_ALL,
};

// recording_start(), printing what it reports. On failure it prints the error and sets `status`.
// Open the output first, close-on-exec.
struct recording *recorder_start(const struct recording_options *options, enum recorder_steps steps,
				 int *status);

// Prints `failure`, if there is one, and how to decode what was recorded. Then it waits for a
// started program, frees the recording, and returns the command's exit status. ERROR_UNHEARD from
// a streaming sink, whose reader has left, is no failure: pass NULL for it.
int recorder_end(struct recording *recording, const struct recording_options *options,
		 const GError *failure);
// Prints an error that came before recorder_start(), and returns the exit status for it.
int recorder_fail(const struct recording_options *options, const GError *error);
