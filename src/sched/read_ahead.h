// Reads and unpacks a long stream on a thread of its own, while the pieces before are decoded.
#pragma once

#include "sched/byte_stream.h"

// The same bytes as `source`, which must outlive the result and share no state with other streams.
// A thread starts only once the stream proves long, and takes one from `*threads_left`.
struct byte_stream *read_ahead_new(struct byte_stream *source, unsigned *threads_left);
