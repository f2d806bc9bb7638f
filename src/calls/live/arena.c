#include "calls/live/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"

struct arena {
	struct pool *pool;
	int fd;
	uint64_t scratch;
	uint64_t size, most_bytes; // `size` is where the next ring begins in the file.
	uint64_t next_page; // That page in the process.
	GPtrArray *rings;
};

// With both masks 0 a probe writes only to the first slot, and with no lease it never waits.
static struct ring_header idle_header(uint64_t address)
{
	return (struct ring_header){ .watch_offset = RING_HEADER_BYTES,
				     .limit = UINT64_MAX,
				     .address = address };
}

// Makes room for `bytes` more, and the page after them.
static bool extend_file(struct arena *arena, uint64_t bytes, GError **error)
{
	return ftruncate(arena->fd, arena->size + bytes + PAGE_BYTES) == 0 ||
	       fail_errno(error, "cannot make room for a ring (is `ulimit -f` too low?)");
}

// The next ring of the file, which the process has at `arena->next_page`.
static struct ring *add_ring(struct arena *arena, struct ring_shape shape, GError **error)
{
	uint64_t bytes = ring_shape_bytes(shape);
	void *header =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena->fd, arena->size);
	if (header == MAP_FAILED) {
		error_set_errno(error, "cannot map a ring");
		return NULL;
	}
	struct ring *ring = g_new(struct ring, 1);
	*ring = (struct ring){ .header = header, .address = arena->next_page, .shape = shape };
	g_ptr_array_add(arena->rings, ring);
	ring->header->address = ring->address;
	pool_add(arena->pool, ring);
	arena->size += bytes;
	arena->next_page += bytes;
	return ring;
}

static bool lay_out(struct arena *arena, struct remote *remote, size_t recorded, size_t unrecorded,
		    GError **error)
{
	if (!pool_check_room(arena->pool, recorded, arena->most_bytes / 2, error))
		return false;
	struct ring_shape shape = pool_shape(arena->pool, MAX(recorded, 1), arena->most_bytes / 2);
	uint64_t small = ring_shape_bytes(UNRECORDED_SHAPE);
	uint64_t bytes = recorded * ring_shape_bytes(shape) + (unrecorded + 1) * small;
	if (!remote_map_file(remote, ARENA_FILE_NAME, bytes + PAGE_BYTES, &arena->scratch,
			     &arena->fd, error) ||
	    !extend_file(arena, bytes, error))
		return false;
	struct ring_header scratch = idle_header(arena->scratch);
	if (pwrite(arena->fd, &scratch, sizeof(scratch), 0) < 0)
		return fail_errno(error, "cannot prepare the rings");
	arena->size = small;
	arena->next_page = arena->scratch + small;
	for (size_t i = 0; i < recorded + unrecorded; i++)
		if (!add_ring(arena, i < recorded ? shape : UNRECORDED_SHAPE, error))
			return false;
	return true;
}

struct arena *arena_new(struct pool *pool, struct remote *remote, size_t recorded,
			size_t unrecorded, uint64_t most_bytes, GError **error)
{
	struct arena *arena = g_new(struct arena, 1);
	*arena = (struct arena){ .pool = pool,
				 .fd = -1,
				 .most_bytes = most_bytes,
				 .rings = g_ptr_array_new_with_free_func(g_free) };
	if (!lay_out(arena, remote, recorded, unrecorded, error))
		g_clear_pointer(&arena, arena_free);
	return arena;
}

void arena_free(struct arena *arena)
{
	if (!arena)
		return;
	for (size_t i = 0; i < arena->rings->len; i++) {
		struct ring *ring = arena->rings->pdata[i];
		uint64_t bytes = ring_shape_bytes(ring->shape);
		pool_remove(arena->pool, ring);
		*ring->header = idle_header(ring->address);
		madvise((char *)ring->header + RING_HEADER_BYTES, bytes - RING_HEADER_BYTES,
			MADV_REMOVE);
		munmap(ring->header, bytes);
	}
	g_ptr_array_unref(arena->rings);
	fd_close(&arena->fd);
	g_free(arena);
}

uint64_t arena_scratch(const struct arena *arena)
{
	return arena->scratch;
}

static struct ring *hand_out(struct ring *ring)
{
	struct ring_header *header = ring->header;
	header->position = header->watch_position = header->request = 0;
	header->pause_count = header->minus_pause_ticks = 0;
	header->limit = UINT64_MAX;
	header->mask = ring->shape.data_bytes - 1;
	header->watch_mask = ring->shape.watch_bytes ? ring->shape.watch_bytes - 1 : 0;
	header->watch_offset =
		RING_HEADER_BYTES + (ring->shape.watch_bytes ? ring->shape.data_bytes : 0);
	ring->in_use = true;
	return ring;
}

static struct ring_shape next_shape(const struct arena *arena, bool recorded)
{
	uint64_t left = arena->most_bytes - MIN(arena->size, arena->most_bytes);
	return recorded ? pool_shape(arena->pool, 1, left / (arena->rings->len + 1)) :
			  UNRECORDED_SHAPE;
}

struct ring *arena_take(struct arena *arena, bool recorded)
{
	struct ring *small = NULL;
	for (size_t i = 0; i < arena->rings->len; i++) {
		struct ring *ring = arena->rings->pdata[i];
		if (!ring->in_use && ring_shape_records(ring->shape) == recorded)
			return hand_out(ring);
		if (!ring->in_use && recorded)
			small = ring;
	}
	return small && !ring_shape_records(next_shape(arena, true)) ? hand_out(small) : NULL;
}

struct ring *arena_grow(struct arena *arena, struct remote *remote, bool recorded, GError **error)
{
	struct ring_shape shape = next_shape(arena, recorded);
	uint64_t bytes = ring_shape_bytes(shape);
	if (!extend_file(arena, bytes, error) ||
	    !remote_map_again(remote, arena->next_page, bytes + PAGE_BYTES, &arena->next_page,
			      error))
		return NULL;
	struct ring *ring = add_ring(arena, shape, error);
	return ring ? hand_out(ring) : NULL;
}
