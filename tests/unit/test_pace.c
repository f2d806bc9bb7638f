#include "support.h"

#include <string.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/pace.h"

// 0 if the kernel does not show it.
static uint64_t slice_ns(void)
{
	g_autofree char *text = file_text("/proc/thread-self/sched");
	const char *line = text ? strstr(text, "se.slice") : NULL;
	return line ? strtoull(strchr(line, ':') + 1, NULL, 10) : 0;
}

static void test_slices_lie_around_the_kernels(void **state)
{
	uint64_t usual_ns = slice_ns();
	pace_set(PACE_PROMPT);
	if (slice_ns() == usual_ns) {
		print_message("this kernel lets no task choose its slice\n");
		skip();
	}
	assert_true(slice_ns() < usual_ns);
	pace_set(PACE_PATIENT);
	assert_true(slice_ns() > usual_ns);
}

static void test_chosen_priority_is_kept(void **state)
{
	assert_int_equal(setpriority(PRIO_PROCESS, 0, 19), 0);
	pace_raise_priority();
	pace_set(PACE_PROMPT);
	assert_int_equal(getpriority(PRIO_PROCESS, 0), 19);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_slices_lie_around_the_kernels),
		cmocka_unit_test(test_chosen_priority_is_kept),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
