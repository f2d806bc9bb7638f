// The rules by which a branch changes a thread's stack.
//
// A frame remembers where its call returns, so a return closes the right frames however many it
// skips. What no return address explains is settled by names: a jump to a function's first byte
// is a tail call, and a jump into the middle of one that is open lands in that frame.
#pragma once

#include "pt/branch.h"
#include "pt/callees.h"
#include "pt/frames.h"

struct flow {
	struct frames frames;
	struct trace *trace;
	struct callees *callees;
	GArray *before_transaction; // Of struct frame; NULL until the first one.
	uint64_t megahertz;
	bool in_gap;
};

void flow_clear(struct flow *flow);

// Applies branches in order. `gaps` maps each reason to the number of gaps that it has opened.
void flow_follow(struct flow *flow, const struct branch *branches, size_t count, GHashTable *gaps);
