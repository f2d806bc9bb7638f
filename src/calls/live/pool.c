#include "calls/live/pool.h"

#include "base/units.h"
#include "target/cgroup.h"

#define DEFAULT_RING_BYTES (UINT64_C(16) << 20)
// A lossless ring is only a buffer, and a smaller one stays warmer.
#define DEFAULT_BUFFER_BYTES (UINT64_C(8) << 20)
#define DEFAULT_CAP (UINT64_C(1) << 30)
#define LARGEST_RING_BYTES (UINT64_C(1) << 31) // Probes index with 32 bits.
#define LARGEST_ADVICE (UINT64_C(1) << 40)
#define SMALLEST_RING_BYTES (UINT64_C(2) * PAGE_BYTES)

struct pool {
	uint64_t wanted_bytes, cap, used_bytes;
	uint64_t spare_bytes; // Of the tightest cgroup.
	bool cap_is_chosen, watches;
	size_t ring_count;
	struct lookout *lookout;
};

static uint64_t default_cap(const struct pool *pool)
{
	return MIN(MAX(DEFAULT_CAP, 5 * pool->wanted_bytes), pool->spare_bytes / 2);
}

struct pool *pool_new(const struct source_options *options, struct lookout *lookout)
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
	pool->spare_bytes = UINT64_MAX;
	pool->cap = pool->cap_is_chosen ? options->max_memory : default_cap(pool);
	pool->lookout = lookout;
	return pool;
}

void pool_free(struct pool *pool)
{
	g_free(pool);
}

void pool_consider_cgroup(struct pool *pool, pid_t pid)
{
	uint64_t spare = cgroup_spare_memory(pid);
	pool->spare_bytes = MIN(pool->spare_bytes, spare);
	if (!pool->cap_is_chosen)
		pool->cap = default_cap(pool);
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
	uint64_t share = MIN(left / (2 * (pool->ring_count + count)), most_bytes / count);
	for (uint64_t bytes = pool->wanted_bytes; bytes >= SMALLEST_RING_BYTES; bytes /= 2) {
		// However little history is wanted, watch events must last from poll to poll.
		uint64_t watch_bytes = bytes < pool->wanted_bytes ? bytes : DEFAULT_RING_BYTES;
		while (watch_bytes > bytes && bytes + watch_bytes > share)
			watch_bytes /= 2;
		struct ring_shape shape = { bytes, pool->watches ? watch_bytes : 0,
					    pool->ring_count, count, most_bytes };
		if (shape.data_bytes + shape.watch_bytes <= share)
			return shape;
	}
	return UNRECORDED_SHAPE;
}

bool pool_check_room(const struct pool *pool, size_t count, uint64_t most_bytes, GError **error)
{
	if (!count || ring_shape_records(pool_shape(pool, count, most_bytes)))
		return true;
	if (ring_shape_records(pool_shape(pool, count, UINT64_MAX)))
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"its limits leave no room for rings; to trace its calls, raise them with prlimit --as or --memlock");
	if (pool->ring_count)
		return true;
	struct pool larger = *pool;
	for (larger.cap = SMALLEST_RING_BYTES;
	     !ring_shape_records(pool_shape(&larger, count, UINT64_MAX));)
		larger.cap *= 2;
	const char *ending = count == 1 ? "" : "s";
	if (!pool->cap_is_chosen)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"only %s can be spared for the rings of %zu thread%s; to trace its calls, give --max-memory %s or more",
			size_text(pool->cap).text, count, ending, size_text(larger.cap).text);
	return fail_with(error, ERROR_FAILED,
			 "the rings of %zu thread%s do not fit in %s; give --max-memory %s or more",
			 count, ending, size_text(pool->cap).text, size_text(larger.cap).text);
}

// The history that the ring would get from this pool, were all before it to take their share.
static uint64_t rehearse(struct pool pool, struct ring_shape shape)
{
	pool.used_bytes = 0;
	for (pool.ring_count = 0; pool.ring_count < shape.earlier; pool.ring_count++)
		pool.used_bytes += ring_shape_bytes(pool_shape(&pool, 1, UINT64_MAX));
	return pool_shape(&pool, MAX(shape.count, 1), shape.most_bytes).data_bytes;
}

struct ring_advice pool_advise(const struct pool *pool, struct ring_shape shape, uint64_t bytes)
{
	const struct ring_advice none = { 0 };
	struct pool larger = *pool;
	larger.wanted_bytes = MAX(pool->wanted_bytes, bytes);
	larger.cap = UINT64_MAX;
	if (bytes > LARGEST_RING_BYTES || rehearse(larger, shape) < bytes)
		return none;
	struct ring_advice advice = { .snapshot_size = bytes > pool->wanted_bytes ? bytes : 0 };
	larger.cap = pool->cap_is_chosen ? pool->cap : default_cap(&larger);
	if (advice.snapshot_size && rehearse(larger, shape) >= bytes)
		return advice;
	do
		advice.max_memory = larger.cap = ring_advice_round((double)larger.cap);
	while (larger.cap < LARGEST_ADVICE && rehearse(larger, shape) < bytes);
	// Rings that its cgroup cannot spare would get the program killed.
	return larger.cap < MIN(LARGEST_ADVICE, pool->spare_bytes) ? advice : none;
}

void pool_add(struct pool *pool, struct ring *ring)
{
	pool->used_bytes += ring_shape_bytes(ring->shape);
	pool->ring_count++;
	lookout_add(pool->lookout, ring->header);
}

void pool_remove(struct pool *pool, struct ring *ring)
{
	pool->used_bytes -= ring_shape_bytes(ring->shape);
	pool->ring_count--;
	lookout_remove(pool->lookout, ring->header);
}
