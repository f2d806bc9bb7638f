// Seeded traces with every kind of event, and a way to compare two streams of events.
#pragma once

#include "trace/sink.h"

struct random_shape {
	uint32_t seed;
	size_t events, threads, functions;
	uint32_t most_step_ns; // Between two events. A small one makes many equal times.
	bool only_calls;
};

void random_trace_emit(const struct random_shape *shape, struct emitter *out);

// A sink that spells out events, with names in place of ids. What the model promises of their
// order is kept: each thread has its own text, and so has the scheduler.
typedef struct transcript {
	struct sink sink;
	const struct trace *trace;
	GTree *texts;
} transcript_t;

struct transcript *transcript_new(const struct trace *trace);
void transcript_free(struct transcript *transcript);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(transcript_t, transcript_free)

char *transcript_text(const struct transcript *transcript);
