// Bytes kept in memory to be read once, later. Beyond the first megabytes they are compressed.
#pragma once

#include "sched/byte_stream.h"

// Shared by all the streams of one input. All zeroes at first.
struct held_total {
	uint64_t bytes; // In memory.
	uint64_t content_bytes;
};

struct byte_stream *held_bytes_new(void);
// Fails once the total passes the limit.
bool held_bytes_add(struct byte_stream *stream, const void *data, size_t size,
		    struct held_total *total, GError **error);
