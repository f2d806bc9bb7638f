// The functions of a trace that a user's NAME stands for. It only reads the trace.
#pragma once

#include "base/error.h"
#include "trace/trace.h"

typedef struct function_set function_set_t;

// Fails with ERROR_USAGE.
struct function_set *function_set_new(const struct trace *trace, const char *name, GError **error);
void function_set_free(struct function_set *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(function_set_t, function_set_free)

// A flag for each function that the trace has by now. It lasts until the next call.
const bool *function_set_flags(struct function_set *set);
// Fails, with the names that are near, if no function matches.
bool function_set_check(struct function_set *set, GError **error);
