// The stack builder, on what no single-stepped program can show.
#include "support.h"

#include "pt/stacks.h"

#define KERNEL UINT64_C(0xffffffff81000000)

static const struct clock_scale unchanged = { .ns_per_tick = UINT64_C(1) << 40 };
static struct collector *collector;
static struct stack_builder *builder;

static int start(void **state)
{
	collector = collector_new();
	builder = stack_builder_new(collector->trace, (struct stack_options){ .memory = 1 << 19 });
	return 0;
}

static int stop(void **state)
{
	stack_builder_free(builder);
	collector_free(collector);
	return 0;
}

// A function is named by a letter, which gives its address; capitals are the kernel's.
static uint64_t at(char name, uint64_t offset)
{
	return (g_ascii_isupper(name) ? KERNEL : 0) + name * 0x100 + offset;
}

static void add(uint64_t time_ns, enum branch_kind kind, uint64_t address, uint64_t return_address)
{
	char name[2] = { (char)(address >> 8) };
	struct place place = { { name, "", "", "", 0 },
			       .entry = at(*name, 0),
			       .callee = NO_CALLEE };
	struct branch branch = { time_ns,	 { address },
				 return_address, address ? &place : NULL,
				 .kind = kind,	 .timed = true };
	stack_builder_add(builder, 1, 1, &branch, 1);
}

static void finish(void)
{
	g_autoptr(GError) error = NULL;
	stack_builder_finish(builder, &unchanged, collector->emitter, &error);
	assert_no_error(error);
	emitter_flush(collector->emitter, NULL);
}

// `(NAME` and `)`, each with `?` if inferred, `+` if continued; or with its time, and `~` if
// estimated.
static void assert_spans(bool with_times, const char *expected)
{
	finish();
	g_autoptr(GString) text = g_string_new("");
	for (size_t i = 0; i < collector->events->len; i++) {
		struct event event = g_array_index(collector->events, struct event, i);
		const char *name = trace_function(collector->trace, event.id)->name;
		g_string_append_printf(text, event.kind == EVENT_BEGIN ? "(%s" : ")", name);
		if (with_times)
			g_string_append_printf(text, "%s%lu ",
					       event.flags & EVENT_ESTIMATED ? "~" : "=",
					       event.time_ns);
		else if (event.flags & (EVENT_INFERRED | EVENT_CONTINUED))
			g_string_append_c(text, event.flags & EVENT_INFERRED ? '?' : '+');
	}
	assert_string_equal(text->str, expected);
}

static void test_branches_with_one_time_are_spread_up_to_the_next(void **state)
{
	add(100, BRANCH_RESUME, at('a', 0), 0);
	add(100, BRANCH_CALL, at('b', 0), at('a', 5));
	add(100, BRANCH_JUMP, at('c', 0), 0);
	add(130, BRANCH_RETURN, at('a', 5), 0);
	assert_spans(true, "(a=100 (b~110 )~120 (c~120 )=130 )=130 ");
}

static void test_a_system_calls_time_is_not_spread_over_its_caller(void **state)
{
	add(100, BRANCH_RESUME, at('a', 0), 0);
	add(100, BRANCH_CALL, at('b', 0), at('a', 5));
	add(100, BRANCH_SYSCALL, 0, at('b', 9));
	add(9000, BRANCH_RESUME, at('b', 9), 0);
	assert_spans(true, "(a=100 (b~100 ([syscall]~101 )=9000 )=9000 )=9000 ");
}

static void test_an_abort_undoes_returns_and_keeps_calls(void **state)
{
	add(1, BRANCH_RESUME, at('a', 0), 0);
	add(2, BRANCH_CALL, at('b', 0), at('a', 5));
	add(3, BRANCH_TRANSACTION, 0, 0);
	add(4, BRANCH_RETURN, at('a', 5), 0);
	add(5, BRANCH_CALL, at('c', 0), at('a', 15));
	add(6, BRANCH_ABORT, at('b', 40), 0);
	add(7, BRANCH_RETURN, at('a', 5), 0);
	assert_spans(false, "(a(b)(c)?(b+))");
}

static void test_an_unknown_switch_of_stacks_invents_no_callers(void **state)
{
	add(1, BRANCH_RESUME, at('a', 0), 0);
	add(2, BRANCH_CALL, at('s', 0), at('a', 5));
	add(3, BRANCH_RETURN, at('x', 5), 0);
	add(4, BRANCH_CALL, at('s', 0), at('x', 15));
	add(5, BRANCH_RETURN, at('a', 5), 0);
	assert_spans(false, "(a(s))+(x?(s))+(a+)");
}

static void test_a_context_switch_in_the_kernel_keeps_the_user_stack(void **state)
{
	add(1, BRANCH_RESUME, at('a', 0), 0);
	add(2, BRANCH_ENTER_KERNEL, at('S', 0), at('a', 5));
	add(3, BRANCH_CALL, at('O', 0), at('S', 5));
	add(4, BRANCH_CALL, at('W', 0), at('O', 5));
	add(5, BRANCH_PAUSE, 0, at('W', 3));
	add(6, BRANCH_RESUME, at('W', 3), 0);
	add(7, BRANCH_RETURN, at('I', 5), 0);
	add(8, BRANCH_RETURN, at('S', 25), 0);
	add(9, BRANCH_LEAVE_KERNEL, at('a', 5), 0);
	assert_spans(false, "(a(S(O(W([untraced]))(I?))?))");
}

static void test_each_visit_of_a_kernel_only_trace_stands_alone(void **state)
{
	for (uint64_t time_ns = 1; time_ns < 20; time_ns += 10) {
		add(time_ns, BRANCH_RESUME, at('S', 0), 0);
		add(time_ns + 1, BRANCH_ENTER_KERNEL, at('I', 0), at('S', 7));
		add(time_ns + 2, BRANCH_LEAVE_KERNEL, at('S', 7), 0);
		add(time_ns + 3, BRANCH_LEAVE_KERNEL, 0, 0);
		add(time_ns + 3, BRANCH_PAUSE, 0, 0);
	}
	assert_spans(false, "(S(I))([untraced])(S(I))([untraced])");
}

static void test_a_caller_seen_last_comes_before_spans_that_went_to_disk(void **state)
{
	enum {
		CALLS = 50000
	};
	add(1, BRANCH_SYNC, at('b', 3), 0);
	for (uint64_t i = 0; i < CALLS; i++) {
		add(2 + 2 * i, BRANCH_CALL, at('c', 0), at('b', 5));
		add(3 + 2 * i, BRANCH_RETURN, at('b', 5), 0);
	}
	add(2 + 2 * CALLS, BRANCH_RETURN, at('a', 5), 0);
	finish();
	const struct event *events = (const struct event *)collector->events->data;
	assert_int_equal(collector->events->len, 2 * CALLS + 4);
	assert_string_equal(trace_function(collector->trace, events[0].id)->name, "a");
	for (size_t i = 2; i < 2 * CALLS + 2; i++) {
		assert_int_equal(events[i].time_ns, i);
		assert_int_equal(events[i].kind, i % 2 ? EVENT_END : EVENT_BEGIN);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_branches_with_one_time_are_spread_up_to_the_next),
		TEST(test_a_system_calls_time_is_not_spread_over_its_caller),
		TEST(test_an_abort_undoes_returns_and_keeps_calls),
		TEST(test_an_unknown_switch_of_stacks_invents_no_callers),
		TEST(test_a_context_switch_in_the_kernel_keeps_the_user_stack),
		TEST(test_each_visit_of_a_kernel_only_trace_stands_alone),
		TEST(test_a_caller_seen_last_comes_before_spans_that_went_to_disk),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
