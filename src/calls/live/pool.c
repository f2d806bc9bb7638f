#include "calls/live/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "target/cgroup.h"

#define DEFAULT_RING_BYTES (UINT64_C(16) << 20)
// A lossless ring is only a buffer, and a smaller one stays warmer.
#define DEFAULT_BUFFER_BYTES (UINT64_C(4) << 20)
#define DEFAULT_CAP (UINT64_C(1) << 30)
#define LARGEST_RING_BYTES (UINT64_C(1) << 31) // Probes index with 32 bits.
#define SMALLEST_RING_BYTES (UINT64_C(2) * PAGE_BYTES)
// One to two seconds on any CPU, renewed ten times as often.
#define LEASE_TICKS UINT64_C(4000000000)
#define RENEWAL_US 100000

struct pool {
	uint64_t wanted_bytes, cap, used_bytes;
	bool cap_is_chosen, watches;
	GThread *renewer;
	GMutex lock; // Of `rings` and `stopping`.
	GCond wake;
	GPtrArray *rings;
	bool stopping;
};

void ring_wake(uint32_t *futex, uint32_t value)
{
	__atomic_store_n(futex, value, __ATOMIC_RELEASE);
	syscall(SYS_futex, futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void renew(void *ring, void *unused)
{
	__atomic_store_n(&((struct ring *)ring)->header->lease_ticks, clock_ticks() + LEASE_TICKS,
			 __ATOMIC_RELAXED);
}

static void *renew_leases(void *data)
{
	struct pool *pool = data;
	g_mutex_lock(&pool->lock);
	while (!pool->stopping) {
		g_ptr_array_foreach(pool->rings, renew, NULL);
		g_cond_wait_until(&pool->wake, &pool->lock, g_get_monotonic_time() + RENEWAL_US);
	}
	g_mutex_unlock(&pool->lock);
	return NULL;
}

struct pool *pool_new(const struct source_options *options)
{
	struct pool *pool = g_new0(struct pool, 1);
	uint64_t asked = options->ring_bytes	 ? options->ring_bytes :
			 options->full_directory ? DEFAULT_BUFFER_BYTES :
						   DEFAULT_RING_BYTES;
	pool->wanted_bytes = SMALLEST_RING_BYTES;
	while (pool->wanted_bytes < MIN(asked, LARGEST_RING_BYTES))
		pool->wanted_bytes *= 2;
	pool->watches = options->watch_count > 0;
	pool->cap_is_chosen = options->max_memory > 0;
	pool->cap = pool->cap_is_chosen ? options->max_memory :
					  MAX(DEFAULT_CAP, 5 * pool->wanted_bytes);
	pool->rings = g_ptr_array_new();
	g_mutex_init(&pool->lock);
	g_cond_init(&pool->wake);
	pool->renewer = g_thread_new("lease", renew_leases, pool);
	return pool;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	g_mutex_lock(&pool->lock);
	pool->stopping = true;
	g_cond_signal(&pool->wake);
	g_mutex_unlock(&pool->lock);
	g_thread_join(pool->renewer);
	g_mutex_clear(&pool->lock);
	g_cond_clear(&pool->wake);
	g_ptr_array_unref(pool->rings);
	g_free(pool);
}

void pool_consider_cgroup(struct pool *pool, pid_t pid)
{
	if (!pool->cap_is_chosen) {
		uint64_t spare = cgroup_spare_memory(pid);
		pool->cap = MIN(pool->cap, spare / 2);
	}
}

uint64_t pool_cap(const struct pool *pool)
{
	return pool->cap;
}

uint64_t pool_wanted_bytes(const struct pool *pool)
{
	return pool->wanted_bytes;
}

struct ring_shape pool_shape(const struct pool *pool, size_t count, uint64_t most_bytes)
{
	uint64_t left = pool->cap - MIN(pool->used_bytes, pool->cap);
	uint64_t share = MIN(left / (2 * (pool->rings->len + count)), most_bytes / count);
	for (uint64_t bytes = pool->wanted_bytes; bytes >= SMALLEST_RING_BYTES; bytes /= 2) {
		// However little history is wanted, watch events must last from poll to poll.
		uint64_t watch_bytes = bytes < pool->wanted_bytes ? bytes : DEFAULT_RING_BYTES;
		while (watch_bytes > bytes && bytes + watch_bytes > share)
			watch_bytes /= 2;
		struct ring_shape shape = { bytes, pool->watches ? watch_bytes : 0 };
		if (shape.data_bytes + shape.watch_bytes <= share)
			return shape;
	}
	return UNRECORDED_SHAPE;
}

void pool_add(struct pool *pool, struct ring *ring)
{
	renew(ring, NULL);
	pool->used_bytes += ring_shape_bytes(ring->shape);
	g_mutex_lock(&pool->lock);
	g_ptr_array_add(pool->rings, ring);
	g_mutex_unlock(&pool->lock);
}

void pool_remove(struct pool *pool, struct ring *ring)
{
	pool->used_bytes -= ring_shape_bytes(ring->shape);
	g_mutex_lock(&pool->lock);
	g_ptr_array_remove_fast(pool->rings, ring);
	g_mutex_unlock(&pool->lock);
}
