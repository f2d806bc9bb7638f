// Decodes streams on all CPUs, and gives the stack builder each thread's branches in order.
#pragma once

#include "pt/code.h"
#include "pt/stacks.h"
#include "pt/stream.h"
#include "pt/timing.h"

struct pt_job {
	struct stream *const *streams;
	size_t stream_count;
	struct timing_settings timing;
	const struct pt_history *history;
	struct pt_code *code;
	// Both may be NULL. They are called on the caller's thread.
	bool (*wants)(void *context, int32_t pid, uint64_t time_ns);
	void (*progress)(void *context, uint64_t done, uint64_t total);
	void *context;
};

void pt_decode(const struct pt_job *job, struct stack_builder *builder);
