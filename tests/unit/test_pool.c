#include "support.h"

#include "calls/live/pool.h"

#define MB (UINT64_C(1) << 20)

// With a trigger, for the first `count` threads of a process.
static struct ring_advice advise(uint64_t snapshot_size, uint64_t max_memory, size_t count,
				 uint64_t most_bytes, uint64_t needed)
{
	struct source_options options = { .ring_bytes = snapshot_size,
					  .max_memory = max_memory,
					  .watch_count = 1 };
	struct pool *pool = pool_new(&options, NULL);
	struct ring_shape shape = pool_shape(pool, count, most_bytes);
	assert_true(shape.data_bytes < needed);
	struct ring_advice advice = pool_advise(pool, shape, needed);
	pool_free(pool);
	if (!advice.snapshot_size && !advice.max_memory)
		return advice;
	options.ring_bytes = MAX(snapshot_size, advice.snapshot_size);
	options.max_memory = MAX(max_memory, advice.max_memory);
	pool = pool_new(&options, NULL);
	assert_true(pool_shape(pool, count, most_bytes).data_bytes >= needed);
	pool_free(pool);
	return advice;
}

static void assert_advice(struct ring_advice advice, uint64_t snapshot_size, uint64_t max_memory)
{
	assert_int_equal(advice.snapshot_size, snapshot_size);
	assert_int_equal(advice.max_memory, max_memory);
}

static void the_advice_names_what_limits_the_ring(void **state)
{
	assert_advice(advise(0, 0, 1, UINT64_MAX, 256 * MB), 256 * MB, 0);
	assert_advice(advise(0, 16 * MB, 1, UINT64_MAX, 8 * MB), 0, 32 * MB);
	assert_advice(advise(0, 16 * MB, 1, UINT64_MAX, 256 * MB), 256 * MB, 1024 * MB);
	assert_advice(advise(0, 0, 200, UINT64_MAX, 4 * MB), 0, 4096 * MB);
}

static void no_size_is_named_where_none_would_do(void **state)
{
	assert_advice(advise(0, 0, 1, UINT64_MAX, 4096 * MB), 0, 0);
	assert_advice(advise(0, 0, 1, 8 * MB, 16 * MB), 0, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_advice_names_what_limits_the_ring),
		cmocka_unit_test(no_size_is_named_where_none_would_do),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
