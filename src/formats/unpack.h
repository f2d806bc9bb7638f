// Undoes gzip or zstd, piece by piece. Streams that follow each other read as one.
#pragma once

#include "base/cursor.h"

enum {
	UNPACK_MAGIC_BYTES = 4
};

struct unpacker;

// NULL if data that begins with these bytes is not compressed.
struct unpacker *unpacker_new(const uint8_t *head, size_t size);
void unpacker_free(struct unpacker *unpacker);

// Takes bytes from `packed` and writes up to `room` bytes. Returns how many, or -1; 0 with
// `packed` used up means that it needs more.
ssize_t unpacker_run(struct unpacker *unpacker, struct cursor *packed, uint8_t *out, size_t room,
		     GError **error);
// Whether the data so far ends where a stream does.
bool unpacker_is_complete(const struct unpacker *unpacker);
