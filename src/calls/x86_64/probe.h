// The code of probes. A probe keeps every register, and uses only the stack below the pointer.
#pragma once

#include "base/abi.h"
#include "calls/x86_64/code.h"

enum {
	// A probe is no longer than the sum of those of these that apply to it.
	PROBE_RING_BYTES = 108,
	PROBE_CARE_BYTES = 48, // With the push of a target.
	PROBE_WATCH_BYTES = 304,
	PROBE_RANGE_BYTES = 32,
	PROBE_ROUTINES_BYTES = 320,
};

struct probe_range {
	uint64_t start, size;
};

struct probe_spec {
	uint32_t site;
	uint8_t care; // enum site_care
	bool to_ring, to_watch, with_arguments;
	bool goes_on; // The watch slot gets SITE_GOES_ON.
	bool lossless;
	bool notifies; // It is the loader's, and records nothing.
	uint64_t routines; // The address of probe_emit_routines()'s code.

	// If there are ranges, nothing is recorded where the value that `push` gives lies in one.
	// That instruction runs with the stack pointer below the red zone.
	const struct probe_range *ranges;
	size_t range_count;
	void (*emit_push)(struct code *code, const void *context);
	const void *context;
};

// The waits, which all probes of an area share. They return as soon as the TSC passes the lease.
void probe_emit_routines(struct code *code);

// Returns the offset in `code` from which on the probe has published something.
uint32_t probe_emit(struct code *code, const struct probe_spec *probe);
