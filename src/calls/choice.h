// Which functions to stop tracing so that little enough load remains, with the least loss of
// detail.
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "calls/ring.h"

// A load is in units of what a call's probes cost in a loop. Amid a program's own work they cost
// more, and much more if the function's trampolines have left the caches since its last call.
#define WARM_CALL_LOAD 1.5
#define COLD_CALL_LOAD 5.5

typedef struct choice choice_t;

// For functions with ids below the limit.
struct choice *choice_new(uint32_t id_limit);
void choice_free(struct choice *choice);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(choice_t, choice_free)

// Adds consecutive slots of one ring, each of which stands for `weight`.
void choice_count(struct choice *choice, const struct ring_slot *slots, size_t count,
		  double weight);

double choice_load(const struct choice *choice);

// The uint32_t ids to drop, the hottest and shortest first, until `allowed` load remains. `enough`
// is false if the functions that must be kept exceed that alone.
GArray *choice_make(struct choice *choice, double allowed,
		    bool (*must_keep)(const void *context, uint32_t id), const void *context,
		    bool *enough);
