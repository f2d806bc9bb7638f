#include "support.h"

#include "calls/choice.h"

enum {
	HOT_SHORT = FIRST_FUNCTION_ID,
	HOT_LONG,
	RARE_SHORT,
	ID_LIMIT
};

static void count_calls(struct choice *choice, uint32_t id, uint64_t ticks, double calls)
{
	const struct ring_slot slots[] = { { 1000000, 64, id << 1 },
					   { 1000000 + ticks, 64, id << 1 | SITE_EXIT } };
	choice_count(choice, slots, G_N_ELEMENTS(slots), calls);
}

static bool is_the(const void *kept, uint32_t id)
{
	return id == GPOINTER_TO_UINT(kept);
}

// A bit for each dropped function.
static unsigned dropped(double allowed_calls, uint32_t kept, bool expect_enough)
{
	g_autoptr(choice_t) choice = choice_new(ID_LIMIT);
	count_calls(choice, HOT_LONG, 50000, 1000);
	count_calls(choice, RARE_SHORT, 10, 5);
	count_calls(choice, HOT_SHORT, 10, 1000);
	count_calls(choice, ID_LIMIT + 5, 10, 1e6);
	bool enough;
	g_autoptr(GArray) ids = choice_make(choice, allowed_calls * COLD_CALL_LOAD, is_the,
					    GUINT_TO_POINTER(kept), &enough);
	assert_int_equal(enough, expect_enough);
	unsigned bits = 0;
	for (size_t i = 0; i < ids->len; i++)
		bits |= 1U << g_array_index(ids, uint32_t, i);
	return bits;
}

static void the_short_go_before_the_long_and_the_rare_stay(void **state)
{
	assert_int_equal(dropped(3000, 0, true), 0);
	assert_int_equal(dropped(1500, 0, true), 1 << HOT_SHORT);
	assert_int_equal(dropped(100, 0, true), 1 << HOT_SHORT | 1 << HOT_LONG);
}

static void what_must_be_kept_is_kept(void **state)
{
	assert_int_equal(dropped(1500, HOT_SHORT, true), 1 << HOT_LONG);
	assert_int_equal(dropped(100, HOT_SHORT, false), 1 << HOT_LONG);
}

static void a_call_soon_after_the_last_costs_less(void **state)
{
	g_autoptr(choice_t) choice = choice_new(ID_LIMIT);
	count_calls(choice, HOT_SHORT, 10, 2);
	count_calls(choice, HOT_SHORT, 10, 2);
	assert_float_equal(choice_load(choice), 2 * COLD_CALL_LOAD + 2 * WARM_CALL_LOAD, 1e-6);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_short_go_before_the_long_and_the_rare_stay),
		cmocka_unit_test(a_call_soon_after_the_last_costs_less),
		cmocka_unit_test(what_must_be_kept_is_kept),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
