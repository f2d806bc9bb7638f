// Calls and time for each function, from spans and from samples. It only reads the trace.
#pragma once

#include "trace/histogram.h"
#include "trace/sink.h"
#include "trace/timed_call.h"

struct function_totals {
	uint64_t total_ns; // A recursive function's time counts once.
	uint64_t self_ns;
	struct histogram durations; // Of each call; for a coroutine, of each stretch that it runs.
	uint64_t resumed; // Stretches that are no new call.
	uint64_t inferred; // Calls whose duration is only a bound.
	uint64_t samples, self_samples;
};

typedef struct function_stats function_stats_t;

struct function_stats *function_stats_new(const struct trace *trace);
void function_stats_free(struct function_stats *stats);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(function_stats_t, function_stats_free)

// Never fails.
struct sink *function_stats_sink(struct function_stats *stats);
// Takes calls that do not come to the sink.
struct call_counter *function_stats_counter(struct function_stats *stats);

// The rest is for after the last event.
const struct function_totals *function_stats_get(struct function_stats *stats, uint32_t function);
// A row for each function that ran, as in `report --json`, in the order of their ids.
json_t *function_stats_rows(struct function_stats *stats);
// Adds `calls`, `samples`, `lost_events` and `gaps` to an object.
void function_stats_summarise(const struct function_stats *stats, json_t *object);
uint64_t function_stats_last_ns(const struct function_stats *stats);

// {name, module, file, line}, and `symbol` if that differs.
json_t *function_json(const struct trace *trace, uint32_t function);
