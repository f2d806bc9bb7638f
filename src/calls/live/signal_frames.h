// The places where a thread's interrupted code will go on once its signal handlers return.
#pragma once

#include "calls/live/engine.h"

struct signal_frame {
	uint64_t pc;
	uint64_t pc_address; // Where the frame keeps it.
};

// Of a stopped thread with stack pointer `sp`, as an array. They are found by their shape, so
// some may be dead ones that linger in unused parts of the stack.
GArray *signal_frames_find(const struct lane *lane, uint64_t sp);
