// Turns the branches of any number of threads into spans.
#pragma once

#include "base/clock.h"
#include "pt/branch.h"
#include "trace/sink.h"

typedef struct stack_builder stack_builder_t;

struct stack_options {
	// How far past a branch's `return_address` the call may really return.
	uint32_t return_slack;
	size_t memory; // Spans beyond this many bytes wait in a temporary file. 0 for the default.
};

struct stack_builder *stack_builder_new(struct trace *trace, struct stack_options options);
void stack_builder_free(struct stack_builder *builder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(stack_builder_t, stack_builder_free)

// Each thread's branches must come in order. Nothing that they point to is kept.
void stack_builder_add(struct stack_builder *builder, int32_t pid, int32_t tid,
		       const struct branch *branches, size_t count);

// The time of the earliest branch; UINT64_MAX if there was none.
uint64_t stack_builder_start_ns(const struct stack_builder *builder);

// Closes what is open, emits everything with its time put through `scale`, and warns of the gaps.
bool stack_builder_finish(struct stack_builder *builder, const struct clock_scale *scale,
			  struct emitter *out, GError **error);
