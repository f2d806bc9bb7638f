// The stack of a perf sample: from its call chain, its last branches or its copy of the stack.
#pragma once

#include "perf/perf_fields.h"
#include "pt/code.h"

typedef struct sample_stacks sample_stacks_t;

struct sample_stacks *sample_stacks_new(struct trace *trace, const struct pt_history *history,
					struct binaries *binaries, struct pt_code *code);
void sample_stacks_free(struct sample_stacks *stacks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sample_stacks_t, sample_stacks_free)

// An id of the trace's stacks, or NO_STACK if the sample has no address at all.
uint32_t sample_stacks_add(struct sample_stacks *stacks, const struct perf_fields *sample);
