// The distribution and the slowest of the calls of chosen functions. It only reads the trace.
#pragma once

#include "analysis/function_set.h"
#include "trace/histogram.h"
#include "trace/sink.h"

struct slow_call {
	uint64_t start_ns, duration_ns;
	uint32_t thread, function;
	bool at_least; // An end of it was not seen.
};

struct slowest;

// Keeps the `most` slowest. The set outlives it.
struct slowest *slowest_new(struct function_set *set, size_t most);
void slowest_free(struct slowest *slowest);

// Never fails.
struct sink *slowest_sink(struct slowest *slowest);

// Of struct slow_call, slowest first.
const GArray *slowest_calls(const struct slowest *slowest);
const struct histogram *slowest_histogram(const struct slowest *slowest);

// [{from_ns, to_ns, calls}] by powers of two, from the first that has a call to the last.
json_t *histogram_json(const struct histogram *histogram);
