// Follows the tail calls of a unit's watched functions, and of their callees in turn.
#pragma once

#include "calls/live/catalog.h"

typedef struct tails tails_t;

// All arguments outlive it.
struct tails *tails_new(struct unit *unit, const struct source_options *options,
			struct source_host *host);
void tails_free(struct tails *tails);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(tails_t, tails_free)

// Returns the traced function and all that it may go on in, as struct module_function. Adds the
// jumps between them to the unit's `tail_calls`, and warns of those that cannot be followed.
GPtrArray *tails_follow(struct tails *tails, const struct module_function *watched);
