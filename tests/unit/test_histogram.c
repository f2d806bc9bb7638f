#include "support.h"

#include <math.h>

#include "trace/histogram.h"

static int compare_values(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
	return (left > right) - (left < right);
}

// Against sorting, over values of every magnitude.
static void check_quantiles(size_t count, double tolerance)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(count);
	g_autofree uint64_t *values = g_new(uint64_t, count);
	struct histogram histogram = { 0 };
	for (size_t i = 0; i < count; i++) {
		values[i] = (uint64_t)exp2(g_rand_double_range(random, 0, 50)) - 1;
		histogram_add(&histogram, values[i]);
	}
	qsort(values, count, sizeof(*values), compare_values);
	for (size_t thousandths = 1; thousandths <= 1000; thousandths++) {
		uint64_t truth = values[(thousandths * count + 999) / 1000 - 1];
		uint64_t slack = truth < 256 ? 0 : (uint64_t)((double)truth * tolerance);
		assert_in_range(histogram_quantile(&histogram, (double)thousandths / 1000),
				truth - slack, truth + slack);
	}
	assert_int_equal(histogram.max, values[count - 1]);
	size_t below = 0;
	for (uint64_t limit = 1; limit < UINT64_C(1) << 52; limit *= 2) {
		while (below < count && values[below] < limit)
			below++;
		assert_int_equal(histogram_count_below(&histogram, limit), below);
	}
	histogram_clear(&histogram);
}

static void few_values_are_exact(void **state)
{
	check_quantiles(1, 0);
	check_quantiles(7, 0);
	check_quantiles(HISTOGRAM_EXACT, 0);
}

static void many_values_are_close(void **state)
{
	check_quantiles(HISTOGRAM_EXACT + 1, 0.004);
	check_quantiles(100000, 0.004);
}

static void an_empty_one_gives_zero(void **state)
{
	assert_int_equal(histogram_quantile(&(struct histogram){ 0 }, 0.5), 0);
}

static void an_absurd_value_takes_the_last_bucket(void **state)
{
	struct histogram histogram = { 0 };
	for (int i = 0; i <= HISTOGRAM_EXACT; i++)
		histogram_add(&histogram, 5);
	histogram_add(&histogram, UINT64_C(1) << 63);
	assert_int_equal(histogram_quantile(&histogram, 0.5), 5);
	assert_int_equal(histogram_quantile(&histogram, 1), INT64_MAX);
	histogram_clear(&histogram);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(few_values_are_exact),
		cmocka_unit_test(many_values_are_close),
		cmocka_unit_test(an_empty_one_gives_zero),
		cmocka_unit_test(an_absurd_value_takes_the_last_bucket),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
