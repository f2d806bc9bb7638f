// What the engine does as threads are born, get signals, run exec and end.
#pragma once

#include "calls/live/engine.h"

// For engine.client.
extern const struct target_client follow_client;
