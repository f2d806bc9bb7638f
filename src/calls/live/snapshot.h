// Saving what the rings hold, while the threads run on.
#pragma once

#include "calls/live/engine.h"

// Copies the rings, and starts a thread that names the functions, writes the journal and fills in
// `snapshot`. That takes tens of milliseconds, in which the engine must go on. Polls.
struct saving *snapshot_begin(struct engine *engine, struct snapshot *snapshot, GError **error);
// For a halted thread whose lane `wants_frames`.
void snapshot_take_frames(struct lane *lane);
bool snapshot_is_saved(const struct saving *saving);
// Waits for the thread, and frees `saving`.
bool snapshot_end(struct saving *saving, GError **error);
