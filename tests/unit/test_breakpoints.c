// Following processes. The end-to-end tests of triggers cover the breakpoints themselves.
#include "support.h"

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include "source/breakpoints.h"

static void run_children(struct breakpoints *breakpoints, int count)
{
	for (int i = 0; i < count; i++) {
		pid_t child = fork();
		if (child == 0)
			_exit(0);
		assert_int_equal(waitpid(child, NULL, 0), child);
		breakpoints_poll(breakpoints);
	}
}

static void test_ended_processes_are_forgotten(void **state)
{
	enum {
		CHILDREN = 1000
	};
	struct source_options options = { 0 };
	struct source_host host = { 0 };
	g_autoptr(breakpoints_t) breakpoints = breakpoints_new(&options, &host, NULL);
	if (!breakpoints || !breakpoints_follow(breakpoints, getpid(), NULL))
		skip();
	run_children(breakpoints, 10);
	size_t before = mallinfo2().uordblks;
	run_children(breakpoints, CHILDREN);
	assert_in_range(mallinfo2().uordblks, 0, before + CHILDREN * sizeof(void *));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_ended_processes_are_forgotten),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
