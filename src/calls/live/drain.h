// Emptying the rings of a recording that loses nothing. When the journal's reader is slow the
// rings fill and the probes wait, but the keeper does not.
#pragma once

#include "calls/live/engine.h"

struct drain *drain_new(struct engine *engine, GError **error);
// Lets the reader go. Only drain_free() may follow, which can wait for DWARF that is being read.
void drain_close(struct drain *drain);
void drain_free(struct drain *drain);

// Moves what it can without blocking. `busy` tells whether it should be called again soon.
bool drain_step(struct drain *drain, bool *busy, GError **error);
// Moves the rest, and ends the journal.
bool drain_finish(struct drain *drain, struct snapshot *snapshot, GError **error);
