// A pipe in shared memory, from one process to another, whose reader uses the bytes where they lie.
// It costs one copy, and a system call only when one side must wait for the other.
#pragma once

#include "base/error.h"

enum {
	CONDUIT_BYTES = 2 << 20
};

typedef struct conduit conduit_t;

// Make it before the fork. Each of the two processes then chooses its side.
struct conduit *conduit_new(GError **error);
void conduit_choose_side(struct conduit *conduit, bool writes);
// Tells the other side, as the death of this process would. Only conduit_free() may follow.
void conduit_close(struct conduit *conduit);
void conduit_free(struct conduit *conduit);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(conduit_t, conduit_free)

// Where the next bytes go, and how many fit. Never waits. Once the reader has left, bytes are
// dropped, and there is always room.
void *conduit_room(struct conduit *conduit, size_t *size);
void conduit_send(struct conduit *conduit, size_t size);
void conduit_await_room(struct conduit *conduit);

// Waits for `wanted` bytes, CONDUIT_BYTES at most, and gives all that there are. They are fewer
// only if the writer has left. They are aligned as their offset in the stream is, up to a page.
const void *conduit_peek(struct conduit *conduit, size_t wanted, size_t *size);
// Gives their room back.
void conduit_skip(struct conduit *conduit, size_t size);
