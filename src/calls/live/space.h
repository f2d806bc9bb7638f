// Making spaces, and stopping their threads.
#pragma once

#include "calls/live/engine.h"

// The engine owns it. It is named after process `pid`.
struct space *space_create(struct engine *engine, enum space_state state, pid_t pid);
void space_destroy(struct space *space);

// One of the processes that share it, or NULL if all have ended.
struct target_process *space_process(const struct space *space);
// Fails with ERROR_GONE if all have ended.
GArray *space_maps(const struct space *space, GError **error);

// The patch whose text or area holds the address, or NULL.
struct patch *space_patch_at(const struct space *space, uint64_t address);

// Stops every thread, until the next poll. May poll.
bool space_hold(struct space *space, GError **error);

// Whether the threads have work of their own, which a hold would delay.
bool space_is_running(const struct space *space);
// Ends a hold, and lets the threads run for a moment, so that no request meets two. May poll.
void space_resume(struct space *space);

// Starts remote calls on a thread, `preferred` (or 0) if it can be used. With `alone`, the other
// threads are held meanwhile. May poll.
struct remote *space_borrow(struct space *space, pid_t preferred, bool alone, GError **error);
// Ends them, and resumes the threads. May poll.
void space_give_back(struct space *space, struct remote *remote);

// How many remote calls to make in one borrowing, if the space is running.
enum {
	CALLS_A_BORROWING = 6
};
