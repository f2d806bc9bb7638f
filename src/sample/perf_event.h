// The perf event that takes samples, and the records that it writes.
#pragma once

#include "sample/settings.h"
#include "source/perf_rings.h"
#include "symbols/unwind.h"

enum {
	PERF_MOST_ADDRESSES = 512
};

// The size to ask for each CPU's ring.
size_t perf_event_ring_bytes(const struct sample_settings *settings);
// The best event that the kernel accepts. It may lengthen the period.
bool perf_event_choose(const struct perf_rings *rings, const struct source_options *options,
		       struct sample_settings *settings, struct perf_event_attr *attr,
		       GError **error);

// Addresses are listed from the innermost.
struct perf_sample {
	uint64_t kernel[PERF_MOST_ADDRESSES];
	size_t kernel_count;
	uint64_t user[PERF_MOST_ADDRESSES]; // If the kernel or the processor walked the stack.
	size_t user_count;
	bool has_registers;
	struct unwind_registers registers;
	const uint8_t *stack; // In the record.
	size_t stack_size;
};

// Both return false if the record is cut short.
bool perf_sample_parse(struct cursor *body, uint64_t sample_type, struct perf_sample *sample);
// Of a PERF_RECORD_MMAP2. The caller frees the path.
bool perf_mapping_parse(struct cursor *body, struct mapping *mapping);
