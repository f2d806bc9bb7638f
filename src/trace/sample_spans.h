// Turns samples into a timeline: a frame that neighbouring samples share becomes one span.
#pragma once

#include "trace/event.h"
#include "trace/trace.h"

// In place of a function: the innermost frame of a sample taken off a CPU.
#define OFF_CPU_FRAME UINT32_MAX

struct sample_spans;

// Gets each EVENT_BEGIN and EVENT_END, nested and in time order for each thread.
typedef void sample_span_fn(void *context, const struct event *edge);

struct sample_spans *sample_spans_new(const struct trace *trace, sample_span_fn *put,
				      void *context);
void sample_spans_free(struct sample_spans *spans);

// From now on, frames that two samples share also last through a pause between them.
void sample_spans_bridge_pauses(struct sample_spans *spans);

// A sample lasts from its time until the thread's next, if that is about its weight away, and
// otherwise for its weight.
void sample_spans_add(struct sample_spans *spans, const struct event *sample);
// Ends a thread's spans, by `latest_ns` at the latest.
void sample_spans_end(struct sample_spans *spans, uint32_t thread, uint64_t latest_ns);
void sample_spans_finish(struct sample_spans *spans);
