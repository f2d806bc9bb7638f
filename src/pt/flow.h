// Follows one thread's branches: its calls and returns, its visits to the kernel, its signals and
// its gaps. A frame remembers where its call returns, and that decides what each branch closes.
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
