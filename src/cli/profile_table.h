// The profile that a terminal gets: each function's share of the samples.
#pragma once

#include "analysis/function_stats.h"

// Prints on stdout the `most` functions with the most samples of their own; with 0, all.
void profile_table_print(struct function_stats *stats, const struct trace *trace, size_t most);
