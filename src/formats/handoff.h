// Hands blocks, in order, to a thread of its own, which works on them while the next are filled.
#pragma once

#include "base/error.h"

// All zeroes is an empty one.
struct block {
	void *data; // From pages_new().
	size_t size, capacity; // Bytes that are filled, and bytes in all.
};

// Where `size` more bytes can go. The data may move.
void *block_room(struct block *block, size_t size);
void block_clear(struct block *block);

typedef bool handoff_fn(void *context, void *data, size_t size, GError **error);

struct handoff;

// Nobody else may use what `work` does until handoff_wait(). The thread starts with the first
// block.
struct handoff *handoff_new(handoff_fn *work, void *context);
void handoff_free(struct handoff *handoff);

// Sends the block, and replaces it with an empty one: at first new, then the oldest sent, with its
// bytes as the work left them. Waits if the work lags. Fails, and changes nothing, if the work on
// an earlier block did.
bool handoff_swap(struct handoff *handoff, struct block *block, GError **error);
// For work that fills blocks of this capacity: gives one back, and gets the next that is filled.
bool handoff_refill(struct handoff *handoff, struct block *block, size_t capacity, GError **error);
// Waits until all that was sent is done.
bool handoff_wait(struct handoff *handoff, GError **error);
