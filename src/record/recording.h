// One recording, as the front process sees it.
//
// The front is the process that the user started. It is the parent of a started program, it talks
// to the user, and it decodes. The keeper, which it forks, runs the sources and the triggers in a
// session of its own, so that nothing that happens to the front can stall the program.
#pragma once

#include "source/source.h"

struct triggers;

struct recording_options {
	const char *source; // "calls", "sample" or "pt".
	bool no_fallback; // Do not sample the processes that the source cannot record.
	bool no_sched;

	char **program; // NULL-terminated words of a program to start; NULL to attach to `pids`.
	bool stdout_to_stderr; // Of that program.
	bool quiet_program; // Its stdout and stderr go to /dev/null.
	const int *pids;
	size_t pid_count;

	uint64_t duration_ns; // 0 for no limit.
	bool full_execution;
	// With `full_execution` of calls: events come as they happen, and the program waits for the
	// sink. Not with `filter` or `working_directory`.
	bool live;
	struct tape_deck *deck; // That of the sink, for live calls. May be NULL.
	const char *working_directory; // NULL for a temporary one.
	const struct triggers *triggers; // Or NULL.
	const char *filter; // As filter.h reads it, or NULL.
	// For the sources. The directories, the stream and the watches are filled in later.
	struct source_options sources;
};

enum report_kind {
	REPORT_NOTICE,
	REPORT_WARNING,
	REPORT_ATTACHED, // Recording is live. A started program runs once the listener returns.
	REPORT_SNAPSHOT, // The text says why.
	REPORT_FINISHED, // The processes are released. The text, unless empty, says who runs on.
};

// Called from within recording_start() and recording_decode(); there, perhaps on another thread.
typedef void recording_listener(enum report_kind kind, const char *text);

typedef struct recording recording_t;

// Returns once recording is live. Call it before any thread exists, and once: it forks, and it
// takes over SIGINT, SIGTERM, SIGHUP and SIGUSR2 until recording_free(). Descriptors that are not
// close-on-exec pass to the program and are closed here. Errors about the program itself are in
// the domain PROGRAM_ERROR of program.h. `options` must outlive the recording.
struct recording *recording_start(const struct recording_options *options,
				  recording_listener *listener, GError **error);
// Waits for the recording to end, and gives its events to the sink and its notes to the trace.
// If the sink fails, the processes are released and its error comes back.
bool recording_decode(struct recording *recording, struct trace *trace, struct sink *sink,
		      GError **error);
// What ended the recording early, though what came before could be decoded. Otherwise NULL.
const GError *recording_mishap(const struct recording *recording);
// Keeps the working directory though it was temporary, and returns it; NULL if nothing there can
// be decoded.
const char *recording_keep(struct recording *recording);
// Removes a temporary working directory, and waits for a started program. Returns its status as a
// shell gives it, or 0.
int recording_wait(struct recording *recording);
void recording_free(struct recording *recording);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(recording_t, recording_free)
