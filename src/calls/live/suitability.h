// Whether probes would harm a program, and how much memory it can spare for rings.
#pragma once

#include "calls/live/engine.h"

struct suitability {
	bool is_debugger; // It uses ptrace, so its children must not be traced already.
	uint64_t most_ring_bytes;
};

// Fails with ERROR_UNSUPPORTED and the reason, which follows "process N is left unpatched: ".
bool suitability_check(struct engine *engine, pid_t pid, struct suitability *result,
		       GError **error);

// Whether the program that a process has just started would have gained privileges untraced.
bool suitability_lost_privilege(pid_t pid);
