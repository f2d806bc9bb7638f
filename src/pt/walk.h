// Follows the packets of one segment through the program, and lists the branches that can change
// a stack. Nothing carries over from one segment to the next, so any thread may take any of them.
#pragma once

#include "pt/blocks.h"
#include "pt/branch.h"
#include "pt/stream.h"
#include "pt/timing.h"

// Branches of one thread, up to the next run's first.
struct run {
	uint64_t time_ns;
	int32_t pid, tid;
	size_t first;
};

struct branch_list {
	struct branch *branches;
	size_t count, capacity;
	GArray *runs;
};

// Appends to `list`.
void walk_segment(const struct stream *stream, const struct segment *segment,
		  const struct timing_settings *settings, struct blocks *blocks,
		  struct branch_list *list);
