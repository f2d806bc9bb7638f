// Bringing a space into the recording, and letting it go. A space that cannot be recorded is
// restored, reported to the host as unsupported, and detached.
#pragma once

#include "calls/live/space.h"

// At the first halt of a space's one thread.
void setup_program(struct lane *lane);
void setup_fork(struct lane *lane);
// At the first halt of a thread in a live space.
void setup_thread(struct lane *lane);

// For a space in SPACE_FOUND. On failure it is let go. Polls.
bool setup_found(struct space *space, GError **error);

// Patches what has been loaded since the last time, or lets the space go if it must. May poll.
void setup_modules(struct space *space, pid_t tid);
// Starts the record of each thread anew, with the calls in progress. Polls.
void setup_start_lanes(struct space *space);

// Restores the space and detaches its processes. May poll.
void setup_leave(struct space *space);
// The same for one that cannot be recorded, which the host hears of.
void setup_give_up(struct space *space, const GError *error);
