// Reading watch rings, and telling the host what they hold.
#pragma once

#include "calls/live/engine.h"

// Skips what the ring holds, and reports the watched calls among the lane's frames as in progress.
void watching_start(struct lane *lane);
// Returns whether the ring is filling fast.
bool watching_read(struct lane *lane);
// Reads the rest, and says that the lane's calls will not return.
void watching_end(struct lane *lane);

// As source_type.call_is_open.
bool watching_call_is_open(const struct lane *lane, uint32_t stack, uint64_t entry_ns);
