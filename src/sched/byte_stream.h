// Bytes that come piece by piece. A recording has one for each CPU, and all are read at once.
#pragma once

#include <stdint.h>

#include "base/error.h"

enum {
	BYTE_STREAM_ROOM = 1 << 16
};

// An implementation embeds this as its first member.
struct byte_stream {
	// The next piece, which lasts until the next call. `*size` is 0 at the end, which comes
	// early in a file that is cut.
	bool (*next)(struct byte_stream *stream, const uint8_t **data, size_t *size,
		     GError **error);
	void (*free)(struct byte_stream *stream);
	// To spare a copy, the user may offer BYTE_STREAM_ROOM bytes here for the next piece.
	uint8_t *room;
};

typedef struct byte_stream byte_stream_t;

// A part of a file. The descriptor stays the caller's.
struct byte_stream *byte_stream_of_file(int fd, uint64_t offset, uint64_t size);
void byte_stream_free(struct byte_stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(byte_stream_t, byte_stream_free)

// pread() of `size` bytes, or fewer at the end of the file. Returns how many, or -1.
ssize_t read_at(int fd, void *data, size_t size, uint64_t offset, GError **error);
