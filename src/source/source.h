// What a recording asks of each way to record: calls, sample, pt, and states beside any of them.
//
// A source has two halves that share nothing but files. The recording half runs on the main
// thread of the keeper process and saves raw data into snapshot folders. The decoding half turns
// those folders into events, later and perhaps elsewhere. All times here are clock_now_ns().
#pragma once

#include <sys/types.h>

#include "trace/sink.h"

struct conduit;
struct module_search;
struct watch;

enum {
	WATCH_ARGS = 6
};

// A thread came to a watched place.
struct watch_event {
	uint32_t watch; // An index into source_options.watches.
	bool is_exit;
	pid_t pid, tid;
	uint64_t time_ns;
	uint32_t stack; // Low half of the stack pointer: the same at a call's entry and exit.
	bool in_progress; // An entry that was not seen: the call was on the stack at the attach.
	uint64_t args[WATCH_ARGS]; // The integer arguments, at an entry.
	// An exit by a tail call. The call goes on with the entry that comes next in its frame.
	bool goes_on;
	// The name, which lasts for ever, if this is not the watched function but one that it may
	// go on in. Others call it too.
	const char *callee;
};

// How a source reports back. Called from within its operations only.
struct source_host {
	// One line for the user.
	void (*notice)(struct source_host *host, const char *text);
	// The same, about something that the recording will miss.
	void (*warning)(struct source_host *host, const char *text);
	// Whether recording is of use without these watches, a bit for each.
	bool (*can_do_without)(struct source_host *host, uint64_t watches);
	// In time order for each thread. When poll() returns, all that happened before it was
	// called has been reported.
	void (*watch_event)(struct source_host *host, const struct watch_event *event);
	// A cheaper way to report calls from one frame, each an entry with its exit directly after.
	// Returns how many it took: the next one matters, and needs its two events. May be NULL.
	size_t (*watch_calls)(struct source_host *host, uint32_t watch, pid_t tid, uint32_t stack,
			      const uint64_t *durations_ns, size_t count);
	// Some of a thread's watch events were lost, or with a count of 0, the thread ended or
	// ran exec. Either way its calls in progress will not be seen to return.
	void (*watch_reset)(struct source_host *host, pid_t tid, uint64_t lost);
	// A signal is about to be delivered.
	void (*signal)(struct source_host *host, pid_t pid, pid_t tid, int number,
		       uint64_t time_ns);
	// This source cannot record that process, for `reason`; another may.
	void (*unsupported)(struct source_host *host, pid_t pid, const char *reason);
};

void source_notice(struct source_host *host, const char *format, ...) G_GNUC_PRINTF(2, 3);
void source_warn(struct source_host *host, const char *format, ...) G_GNUC_PRINTF(2, 3);

struct source_options {
	const char *directory; // The working directory.
	bool main_thread; // Leave out other threads.
	bool no_children;
	// Keep everything, appending to `full_directory` from the start. The one snapshot(), of
	// that same folder, comes at the end.
	const char *full_directory;
	// With `full_directory`, calls only: write to this instead of a file, within
	// milliseconds of each call, and close it at the snapshot. Otherwise NULL.
	struct conduit *stream;
	bool stacks_only; // Change nothing; a snapshot holds each thread's stack.
	uint64_t ring_bytes; // History for each thread; 0 for the source's default.
	uint64_t max_memory; // 0 for the default.
	double budget; // Most slow-down, as a fraction; 0 for no limit.
	char **only, **skip; // NULL-terminated patterns, or NULL.
	char **kept; // Likewise, without wildcards: functions that the budget must not drop.
	const struct module_search *search;
	const struct watch *const *watches;
	size_t watch_count;
	// Watch events that lie this far apart in a thread are the last that may be lost. Or 0.
	uint64_t watch_pause_ns;
	// Options of one source alone, by their long name, as the user wrote them: a JSON object
	// such as {"timer-resolution": "High", "trace-include-kernel": true}.
	const json_t *extra;
};

struct snapshot {
	const char *directory; // Exists; each source names its files after itself.
	// The time covered. The main source sets both; the others then save that much.
	uint64_t from_ns, to_ns;
	// The main source sets these too: the time from which no thread's history has been
	// overwritten, and the size of the ring that reaches back the least.
	uint64_t whole_from_ns, ring_bytes;
	// Of that ring, or 0 if unknown: the time that fills it at the fastest pace that it shows,
	// and all that was ever written to it.
	uint64_t fill_ns, written_bytes;
};

// The options that would make a ring reach further back; 0 for one that may stay as it is. If both
// are 0, no ring can be that large.
struct ring_advice {
	uint64_t snapshot_size, max_memory;
};

// A size for such advice: the power of two above `bytes`.
uint64_t ring_advice_round(double bytes);

struct decode_job {
	const char *directory;
	const struct snapshot
		*snapshots; // In time order. They may overlap; events must not repeat.
	size_t snapshot_count;
	struct conduit *stream; // The other end of source_options.stream, or NULL.
	uint64_t origin_ns; // Becomes time zero. No snapshot starts before it.
	const struct module_search *search;
	const json_t *extra;
	struct emitter *out; // Also gives the trace, for tables and notes.
};

// An implementation embeds this as its first member.
struct source {
	const struct source_type *type;
	int fd; // Readable when poll() has work; -1 if there is none such.
	uint64_t poll_at_ns; // Call poll() by then in any case.
	bool finished; // No process is left to record.
};

// src/**/NAME_source.c defines one of these as NAME_source.
struct source_type {
	const char *name;
	// Checks the options and the machine, and touches no process. `options` and `host` outlive
	// the source.
	struct source *(*create)(const struct source_options *options, struct source_host *host,
				 GError **error);
	// Starts recording a process and, unless `no_children`, its descendants, present and
	// future. If `before_exec`, it is a child of rearview that waits to run exec. On failure
	// the process is untouched.
	bool (*add_process)(struct source *source, pid_t pid, bool before_exec, GError **error);
	// Does what is due, without blocking.
	bool (*poll)(struct source *source, GError **error);
	// Saves the history up to now, and goes on recording. Works after the processes have ended.
	bool (*snapshot)(struct source *source, struct snapshot *snapshot, GError **error);
	// False if the call that a watch event announced has been left with no exit seen, as by an
	// exception. May be NULL.
	bool (*call_is_open)(struct source *source, pid_t tid, uint32_t stack, uint64_t entry_ns);
	// Lets every process go on as it was found, and frees the source.
	void (*release)(struct source *source);
	// Succeeds with no events if the snapshots hold no file of this source.
	bool (*decode)(const struct decode_job *job, GError **error);
	// For the last snapshot to have reached `times` as far back in every thread. May be NULL if
	// only --snapshot-size bounds the rings.
	struct ring_advice (*advise)(struct source *source, double times);
};
