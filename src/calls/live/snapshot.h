// Saving what the rings hold, while the threads run on.
#pragma once

#include "calls/live/engine.h"

// As source_type.snapshot. Polls.
bool snapshot_save(struct engine *engine, struct snapshot *snapshot, GError **error);
