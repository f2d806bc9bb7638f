// The first lap of a ring costs its thread a page fault for every 128 calls, as much again as the
// probes. While a program starts, the keeper takes those faults for a busy thread, a little ahead.
#pragma once

#include "calls/live/space.h"

// The space's threads are about to run code that has just been loaded.
void warming_begin(struct space *space, uint64_t now_ns);
// Returns when it wants to be called again.
uint64_t warming_step(struct space *space, uint64_t now_ns);
