// Who had the CPU while one thread, the victim, waited for it.
#pragma once

#include "analysis/sched_rows.h"
#include "analysis/states.h"

struct antagonists *antagonists_new(struct sched_range range);
void antagonists_free(struct antagonists *antagonists);

// Takes every span of the victim.
void antagonists_victim_span(struct antagonists *antagonists, const struct state_span *span);
// Takes every span of every CPU, with the span that the victim is in at that moment.
void antagonists_cpu_span(struct antagonists *antagonists, const struct cpu_span *span,
			  const struct state_span *victim);

// Adds `threads`, `spans` and `spans_left_out` to the object.
void antagonists_describe(struct antagonists *antagonists, const struct trace *trace,
			  json_t *object);
