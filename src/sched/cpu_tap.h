// Moves one CPU's pages from the kernel to a spool file, while tracing goes on.
#pragma once

#include "sched/capture.h"

struct cpu_tap {
	uint32_t cpu;
	int pages; // trace_pipe_raw. Readable when the buffer has filled to its mark.
	int stats;
	int spool;
	uint64_t spooled;
	struct cpu_stats counted;
	char stats_text[512]; // As last read.
};

// What all taps share.
struct tap_tools {
	int pipe[2];
	struct capture *capture; // Gives the page size, and is told of losses.
};

// Fails with ERROR_GONE for a CPU that is offline. The tap needs closing in any case.
bool cpu_tap_open(struct cpu_tap *tap, int instance, uint32_t cpu, GError **error);
void cpu_tap_close(struct cpu_tap *tap);

// Takes full pages, up to about `most_bytes`.
bool cpu_tap_drain(struct cpu_tap *tap, const struct tap_tools *tools, uint64_t most_bytes,
		   GError **error);
// Takes all that is left. Tracing must be off.
bool cpu_tap_empty(struct cpu_tap *tap, const struct tap_tools *tools, GError **error);
