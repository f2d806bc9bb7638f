// The processes that a recording is about, and how they end.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include "base/text.h"
#include "record/channel.h"

typedef struct subjects {
	size_t count, alive;
	const pid_t *pids;
	struct pollfd *fds; // For each: readable once it has ended, and then -1.
	pid_t last_pid; // The last to end, and its wait status, or -1 if that is unknown.
	int last_status;
} subjects_t;

// `fds` has room for `count`, and stays the caller's.
void subjects_init(struct subjects *subjects, const pid_t *pids, size_t count, struct pollfd *fds);
void subjects_clear(struct subjects *subjects);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(subjects_t, subjects_clear)

// Takes note of those that have ended, after a wait on `fds`. Warns of a death that is not the
// last.
void subjects_update(struct subjects *subjects, struct outbox *outbox);
// The `ending` note for the last to end, with its `text`.
json_t *subjects_ending(const struct subjects *subjects);
