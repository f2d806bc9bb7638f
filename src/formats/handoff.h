// Hands blocks, in order, to a thread of its own, which works on them while the next are filled.
#pragma once

#include "base/error.h"

struct block {
	void *data; // From g_malloc().
	size_t size, capacity; // Bytes that are filled, and bytes in all.
};

typedef bool handoff_fn(void *context, const void *data, size_t size, GError **error);

struct handoff;

// Nobody else may use what `work` does until handoff_finish(). The thread starts with the first
// block.
struct handoff *handoff_new(handoff_fn *work, void *context);
void handoff_free(struct handoff *handoff);

// A block that is done with, to fill again; or an empty one. Waits if the work lags. Fails if the
// work on an earlier block did.
bool handoff_reclaim(struct handoff *handoff, struct block *block, GError **error);
// Takes the block's memory. Each call follows one handoff_reclaim().
void handoff_send(struct handoff *handoff, struct block block);
// Waits until all is done.
bool handoff_finish(struct handoff *handoff, GError **error);
