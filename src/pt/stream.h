// The packets of one thread or one CPU, cut at their sync points into segments, each of which
// can be decoded alone. Buffers that continue one another are joined, and where snapshots
// overlap each segment is kept once.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

// As perf saved it. The bytes must outlive the stream.
struct buffer {
	const uint8_t *data;
	size_t size; // With up to 7 bytes of padding.
	uint64_t offset; // In all that the hardware wrote.
	uint64_t read_tsc; // About when it was read, or 0.
	bool cut; // What came after it is lost.
};

struct segment {
	const uint8_t *data;
	size_t size;
	uint64_t tsc;
	uint64_t ip; // Where the thread is at its start; 0 if tracing is off.
	uint64_t end_tsc; // Nothing in it is later.
	uint64_t end_ip; // The next one's `ip`, if that follows at once.
	bool damaged_end; // The sync point that follows is unusable.
	bool follows_loss; // Since `lost_from_tsc`, which is 0 if nothing earlier is left.
	uint64_t lost_from_tsc;
};

struct stream {
	int32_t cpu; // -1 for the stream of one thread.
	int32_t tid; // For a CPU's stream: one of the traced threads, or -1 if all are traced.
	GArray *segments;
	GPtrArray *joined; // Owns the bytes of segments that lay across two buffers.
	bool cut; // What came after the last segment is lost.
	size_t unusable_bytes; // They had no sync point before them.
};

// `buffers` are in the order in which they were read.
struct stream *stream_new(int32_t cpu, int32_t tid, const struct buffer *buffers, size_t count);
void stream_free(struct stream *stream);

bool buffer_continues(const struct buffer *earlier, const struct buffer *later);
