// A part of a trace, as a trace of its own. Beyond what the range filter lets through, it says what
// each thread was doing where the part begins, and names no thread that has no part in it.
#pragma once

#include "trace/range.h"

typedef struct excerpt excerpt_t;

// If the range names threads, `whole` must have all of its own by now.
struct excerpt *excerpt_new(struct trace *whole, const struct range *range);
void excerpt_free(struct excerpt *excerpt);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(excerpt_t, excerpt_free)

// The tables that the part's events point into. It lasts as long as a reference to it.
struct trace *excerpt_trace(const struct excerpt *excerpt);
// Takes the events of the whole, and sends those of the part to `next`. Call it once.
struct sink *excerpt_sink(struct excerpt *excerpt, struct sink *next);
// After the last event. It also fits the notes to the part.
bool excerpt_finish(struct excerpt *excerpt, GError **error);
// How many calls in the range were shorter than the minimum.
uint64_t excerpt_thinned(const struct excerpt *excerpt);
