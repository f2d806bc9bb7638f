// What the user asked of sampling, from the `extra` options of a source.
#pragma once

#include "source/source.h"

enum sampler_choice {
	SAMPLER_ANY,
	SAMPLER_PERF,
	SAMPLER_PTRACE,
};

enum callgraph_mode {
	CALLGRAPH_DWARF,
	CALLGRAPH_FRAME_POINTER,
	CALLGRAPH_BRANCH_RECORD,
};

enum kernel_frames {
	KERNEL_NONE, // Time in the kernel goes to the code that entered it.
	KERNEL_IF_ALLOWED,
	KERNEL_REQUIRED,
	KERNEL_ONLY,
};

#define LEAST_PERIOD_NS UINT64_C(10000)

struct sample_settings {
	uint64_t period_ns;
	bool period_chosen; // By the user.
	bool wall;
	enum sampler_choice sampler;
	enum callgraph_mode callgraph;
	enum kernel_frames kernel;
};

// Reads "period-ns", "wall", "sampler" and "kernel-if-allowed", which `profile` sets, and
// magic-trace's "timer-resolution", "callgraph-mode", "trace-include-kernel" and
// "trace-kernel-only". Fails with ERROR_USAGE.
bool sample_settings_read(const struct source_options *options, struct sample_settings *settings,
			  GError **error);
