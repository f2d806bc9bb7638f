// The sizes of a recording's rings, under the cap on their memory.
#pragma once

#include "calls/live/lookout.h"
#include "source/source.h"

enum {
	PAGE_BYTES = 4096
};

struct ring_shape {
	uint64_t data_bytes, watch_bytes; // Of slots, each a power of two.
	// What pool_shape() chose it by: the rings that there were, and its two arguments.
	size_t earlier, count;
	uint64_t most_bytes;
};

// For a thread that is not recorded. It has its own header, for the loader's probe.
#define UNRECORDED_SHAPE ((struct ring_shape){ .data_bytes = PAGE_BYTES })

struct ring {
	struct ring_header *header; // In rearview.
	uint64_t address; // Of the header in the process.
	struct ring_shape shape;
	uint64_t warm_bytes; // How far warming.h has come.
	bool in_use;
};

static inline bool ring_shape_records(struct ring_shape shape)
{
	return shape.data_bytes > UNRECORDED_SHAPE.data_bytes;
}

static inline uint64_t ring_shape_bytes(struct ring_shape shape)
{
	return RING_HEADER_BYTES + shape.data_bytes + shape.watch_bytes;
}

static inline struct ring_slot *ring_slot_at(const struct ring *ring, uint64_t position)
{
	char *slots = (char *)ring->header + RING_HEADER_BYTES;
	return (struct ring_slot *)(slots + (position & (ring->shape.data_bytes - 1)));
}

// The program may have written anything there, so it is made a whole number of slots, and small
// enough that no sum with it overflows.
static inline uint64_t ring_read_position(const uint64_t *position, size_t slot_bytes)
{
	return __atomic_load_n(position, __ATOMIC_ACQUIRE) & -slot_bytes & INT64_MAX;
}

static inline uint64_t ring_position(const struct ring *ring)
{
	return ring_read_position(&ring->header->position, sizeof(struct ring_slot));
}

struct pool *pool_new(const struct source_options *options, struct lookout *lookout);
void pool_free(struct pool *pool);

// Lowers the cap, unless the user chose it, to what the process's cgroup can spare.
void pool_consider_cgroup(struct pool *pool, pid_t pid);
uint64_t pool_cap(const struct pool *pool);
// The size that the user asked for.
uint64_t pool_wanted_bytes(const struct pool *pool);

// The shape for each of `count` new rings, of at most `most_bytes` together. Later rings get
// less, so that there is room for thousands. UNRECORDED_SHAPE if there is none.
struct ring_shape pool_shape(const struct pool *pool, size_t count, uint64_t most_bytes);

// Fails if none of those rings would record: with ERROR_UNSUPPORTED if the process's own limits are
// the cause. Once other threads have rings, the cap is no reason to fail.
bool pool_check_room(const struct pool *pool, size_t count, uint64_t most_bytes, GError **error);

// What would have given a ring of that shape `bytes` of history, a power of two.
struct ring_advice pool_advise(const struct pool *pool, struct ring_shape shape, uint64_t bytes);

// The ring counts against the cap, and the lookout tends it, from the one call to the other.
void pool_add(struct pool *pool, struct ring *ring);
void pool_remove(struct pool *pool, struct ring *ring);
