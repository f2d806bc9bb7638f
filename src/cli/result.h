// The trace that `run`, `attach` and `decode` write, and what they say about it.
#pragma once

#include "cli/options.h"
#include "formats/output.h"
#include "trace/tape.h"

struct result_options {
	const char *output;
	const char *filter;
	bool serve;
	int64_t serve_port;
	bool print_events;
};

extern const struct result_options result_defaults;
extern const struct option_group result_options;

typedef struct result {
	struct sink sink; // For the events.
	struct tape_deck deck; // For result_deck().
	struct trace *trace;
	const struct result_options *options;
	struct output *output;
	struct sink *next;
	uint64_t events;
	bool counts_progress;
} result_t;

// Refuses an output that cannot be written.
struct result *result_open(const struct result_options *options, GError **error);
void result_free(struct result *result);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(result_t, result_free)

// NULL if the events must all come as events.
struct tape_deck *result_deck(struct result *result);
// Completes the file, and prints the summary.
bool result_finish(struct result *result, GError **error);
// Does what --serve asks, if it was given.
bool result_serve(const struct result *result, GError **error);
