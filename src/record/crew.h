// The sources that work on one recording, handled as one.
#pragma once

#include <poll.h>

#include "record/channel.h"
#include "record/matcher.h"

// In the order in which they are snapshotted and decoded.
enum role {
	ROLE_MAIN,
	ROLE_FALLBACK, // Samples the processes that the main source cannot record.
	ROLE_BREAKPOINTS, // Supplies watch events for a source that has none.
	ROLE_STATES,
	ROLE_COUNT,
};

typedef struct crew crew_t;

// Starts the main source. All arguments outlive the crew; `sources` is complete.
struct crew *crew_new(const struct recording_options *options, const struct source_options *sources,
		      struct matcher *matcher, struct outbox *outbox, GError **error);
// Lets the processes go.
void crew_free(struct crew *crew);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(crew_t, crew_free)

bool crew_add_process(struct crew *crew, pid_t pid, bool before_exec, GError **error);

// Fills in what to wait for, and returns the time to wait until.
uint64_t crew_prepare_wait(const struct crew *crew, struct pollfd fds[static ROLE_COUNT]);
// `fds` is the result of that wait; NULL polls every source.
bool crew_poll(struct crew *crew, const struct pollfd *fds, GError **error);
// Whether no process is being recorded any more.
bool crew_is_finished(const struct crew *crew);
// The thread of the process that last got the signal, or 0 if that is not known.
pid_t crew_last_receiver(const struct crew *crew, pid_t pid, int number);
// A call_check.
bool crew_call_is_open(struct crew *crew, pid_t tid, uint32_t stack, uint64_t entry_ns);

bool crew_snapshot(struct crew *crew, struct snapshot *snapshot, GError **error);
// As in struct source_type. Leaves `advice` alone if the source has none.
void crew_advise(struct crew *crew, double times, struct ring_advice *advice);
// Sets the manifest's `source` and `sources`.
void crew_describe(const struct crew *crew, json_t *manifest);
