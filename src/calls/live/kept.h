// The functions that the budget must leave their probes: watched ones, and source_options.kept.
#pragma once

#include "calls/live/engine.h"

// A flag for each of the unit's functions. It lasts as long as the engine.
const bool *kept_in_unit(struct engine *engine, const struct unit *unit);
