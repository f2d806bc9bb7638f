#include "support.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "base/units.h"

static void durations_parse(void **state)
{
	static const struct {
		const char *text;
		uint64_t ns;
	} cases[] = { { "500us", 500000 }, { "2 ms", 2000000 },	  { "1.5s", 1500000000 },
		      { "500µs", 500000 }, { "1m", 60000000000 }, { "0", 0 } };
	uint64_t ns;
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		assert_true(duration_parse(cases[i].text, &ns, NULL));
		assert_int_equal(ns, cases[i].ns);
	}
	static const char *const bad[] = { "", "5", "-1s", "ms", "1.2.3s", "1e3s", "99999999999h" };
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
		g_autoptr(GError) error = NULL;
		assert_false(duration_parse(bad[i], &ns, &error));
		assert_error_has(error, "as in 500us");
	}
}

static void sizes_parse(void **state)
{
	static const char *const same[] = { "4M", "4MB", "4MiB", "4096k", "4194304" };
	uint64_t bytes;
	for (size_t i = 0; i < G_N_ELEMENTS(same); i++) {
		assert_true(size_parse(same[i], &bytes, NULL));
		assert_int_equal(bytes, 4 << 20);
	}
	assert_false(size_parse("4 pages", &bytes, NULL));
}

static void numbers_print(void **state)
{
	assert_string_equal(duration_text(41300000).text, "41.3 ms");
	assert_string_equal(duration_text(999999).text, "1.00 ms");
	assert_string_equal(size_text(16 << 20).text, "16M");
	assert_string_equal(count_text(1005998).text, "1,005,998");
}

static void cursor_stops_at_the_end(void **state)
{
	struct cursor c = cursor_over(guarded_copy("\x7f\x01\x02\x03", 4), 4, "sample");
	assert_int_equal(cursor_sleb(&c), -1);
	assert_int_equal(cursor_u16(&c), 0x201);
	assert_true(cursor_check(&c, NULL));
	assert_string_equal(cursor_string(&c), "");
	assert_int_equal(cursor_u8(&c), 0);
	g_autoptr(GError) error = NULL;
	assert_false(cursor_check(&c, &error));
	assert_error_has(error, "sample is cut short at byte 3 of 4");
}

static void text_is_escaped(void **state)
{
	g_autofree char *valid = text_valid("é\xff\n");
	assert_string_equal(valid, "é\\xff\n");
	g_autofree char *printable = text_printable("\x1b[2J\xc2\x9b");
	assert_string_equal(printable, "\\x1b[2J\\xc2\\x9b");
}

static void lines_end_in_three_ways(void **state)
{
	// Each place of the ending, since the search goes in strides.
	static const char *const endings[] = { "\n", "\r\n", "\r", "" };
	for (size_t length = 0; length < 600; length++) {
		for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
			g_autofree char *text = g_strdup_printf(
				"%*s%s%s", (int)length, "", endings[i], *endings[i] ? "b\r\n" : "");
			size_t size = strlen(text), next;
			assert_int_equal(text_line_length(guarded_copy(text, size), size, &next),
					 length);
			assert_int_equal(next, length + strlen(endings[i]));
		}
	}
}

static void near_names_are_suggested(void **state)
{
	static const char *const names[] = { "main", "handle_request_v2", "handle_request", NULL };
	g_autofree char *near = text_suggest("handle_reqest", names, 3);
	assert_string_equal(near, "handle_request, handle_request_v2");
	assert_null(text_suggest("compact", names, 3));
}

static void ticks_convert_on_both_sides_of_the_base(void **state)
{
	struct clock_scale scale = clock_scale_between((struct clock_pair){ 1000, 5000 },
						       (struct clock_pair){ 3000, 6000 });
	assert_int_equal(clock_scale_ns(&scale, 2000), 5500);
	assert_int_equal(clock_scale_ns(&scale, 0), 4500);
}

static void growing_pages_keep_their_contents(void **state)
{
	uint32_t *numbers = NULL;
	size_t count = 0;
	for (size_t room = 1000; room < 10000000; room *= 3) {
		numbers = pages_grow(numbers, count * sizeof(*numbers), room * sizeof(*numbers));
		for (; count < room; count++)
			numbers[count] = count;
	}
	size_t kept = 0;
	while (kept < count && numbers[kept] == kept)
		kept++;
	assert_int_equal(kept, count);
	pages_free(numbers, count * sizeof(*numbers));
}

static bool fail_from_the_hundredth(void *done, size_t index, GError **error)
{
	((bool *)done)[index] = true;
	return index < 100 || fail_with(error, ERROR_FAILED, "too far");
}

static void parallel_work_ends_at_a_failure(void **state)
{
	bool done[1000] = { 0 };
	g_autoptr(GError) error = NULL;
	assert_true(parallel_try(100, 3, fail_from_the_hundredth, done, &error));
	assert_ptr_equal(memchr(done, false, sizeof(done)), done + 100);
	assert_false(parallel_try(G_N_ELEMENTS(done), 3, fail_from_the_hundredth, done, &error));
	assert_error_has(error, "too far");
	assert_null(memchr(done + 104, true, sizeof(done) - 104));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(durations_parse),
		cmocka_unit_test(sizes_parse),
		cmocka_unit_test(numbers_print),
		cmocka_unit_test(cursor_stops_at_the_end),
		cmocka_unit_test(text_is_escaped),
		cmocka_unit_test(lines_end_in_three_ways),
		cmocka_unit_test(near_names_are_suggested),
		cmocka_unit_test(ticks_convert_on_both_sides_of_the_base),
		cmocka_unit_test(growing_pages_keep_their_contents),
		cmocka_unit_test(parallel_work_ends_at_a_failure),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
