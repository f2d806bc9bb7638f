// The stretches for which one thread had a CPU, for formats that have no place for switches.
#pragma once

#include <glib.h>

#include "trace/event.h"

struct cpu_turn {
	uint64_t from_ns, to_ns;
	uint32_t thread;
	uint16_t cpu;
	bool open;
};

// Holds a turn for each CPU.
static inline GArray *cpu_turns_new(void)
{
	return g_array_new(false, true, sizeof(struct cpu_turn));
}

// Takes any event. Returns whether it ends a turn whose start was seen too.
bool cpu_turns_feed(GArray *turns, const struct event *event, struct cpu_turn *ended);
