// Following processes, and their ends. The end-to-end tests of triggers cover the breakpoints
// themselves.
#include "support.h"

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include "source/breakpoints.h"
#include "source/watch.h"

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

static volatile int calls, events;

__attribute__((noinline, used)) static void last_words(void)
{
	calls++;
}

static void count_event(struct source_host *host, const struct watch_event *event)
{
	events++;
}

static void ignore_reset(struct source_host *host, pid_t tid, uint64_t lost)
{
}

static void test_hits_outlast_the_code(void **state)
{
	g_autoptr(watch_t) watch = watch_parse("last_words", NULL);
	const struct watch *watches[] = { watch };
	struct source_options options = { .watches = watches, .watch_count = 1 };
	struct source_host host = { .watch_event = count_event, .watch_reset = ignore_reset };
	g_autoptr(breakpoints_t) breakpoints = breakpoints_new(&options, &host, NULL);
	int gate[2];
	assert_int_equal(pipe(gate), 0);
	pid_t child = fork();
	if (child == 0) {
		close(gate[1]);
		calls = (int)read(gate[0], &(char){ 0 }, 1);
		last_words();
		_exit(0);
	}
	bool armed = breakpoints && breakpoints_follow(breakpoints, child, NULL) &&
		     breakpoints_arm(breakpoints, child, NULL) == 1;
	close(gate[0]);
	close(gate[1]);
	assert_int_equal(waitpid(child, NULL, 0), child);
	if (!armed)
		skip();
	assert_int_equal(breakpoints_arm(breakpoints, child, NULL), 0);
	breakpoints_poll(breakpoints);
	assert_int_equal(events, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_ended_processes_are_forgotten),
		cmocka_unit_test(test_hits_outlast_the_code),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
