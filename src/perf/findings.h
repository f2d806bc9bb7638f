// What perf recorded, gathered on perf's clock. Only the whole tells when the trace starts, and
// which of its events is the one that was sampled.
#pragma once

#include "pt/stacks.h"

struct found_sample {
	uint64_t time_ns;
	uint64_t period;
	uint32_t thread;
	uint32_t stack; // Or NO_STACK.
	uint32_t event; // From findings_event().
};

// A trigger's hit, as magic-trace noted it.
struct found_hit {
	const char *function; // Is copied.
	uint64_t time_ns;
	uint64_t passed_ns; // When the program says that the work began, or 0.
	int64_t value;
	int32_t tid;
};

typedef struct findings findings_t;

struct findings *findings_new(struct trace *trace, struct stack_options options);
void findings_free(struct findings *findings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(findings_t, findings_free)

struct stack_builder *findings_stacks(struct findings *findings);

// The id of an event, by perf's name for it. `frequency` is its samples a second, or 0.
uint32_t findings_event(struct findings *findings, const char *name, uint64_t frequency);
// In any order. Samples of time or cycles become the trace's samples, unless there are branches.
// All others become marks.
void findings_add_sample(struct findings *findings, struct found_sample sample);
void findings_add_lost_samples(struct findings *findings, uint32_t thread, uint64_t time_ns,
			       uint64_t count);
void findings_add_hit(struct findings *findings, const struct found_hit *hit);

// The earliest time of all; UINT64_MAX if nothing was found.
uint64_t findings_start_ns(const struct findings *findings);
// Emits everything. `scale` gives the trace's times; with NULL it starts at the first finding.
bool findings_emit(struct findings *findings, const struct clock_scale *scale, struct emitter *out,
		   GError **error);
