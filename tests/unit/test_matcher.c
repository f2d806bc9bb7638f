#include "support.h"

#include "record/matcher.h"

typedef struct rig {
	struct triggers *triggers;
	struct hits hits;
	struct matcher *matcher;
	bool frames_are_gone;
} rig_t;

static bool is_open(void *rig, pid_t tid, uint32_t stack, uint64_t entry_ns)
{
	return !((struct rig *)rig)->frames_are_gone;
}

static struct rig *rig_new(const char *spec, struct trigger_options options)
{
	struct rig *rig = g_new0(struct rig, 1);
	options.specs = (char *[]){ (char *)spec, NULL };
	options.slower_than_ns = NO_DURATION;
	rig->triggers = triggers_new(&options, NULL);
	hits_init(&rig->hits, rig->triggers);
	rig->matcher = matcher_new(&rig->hits, is_open, rig);
	return rig;
}

static void rig_free(struct rig *rig)
{
	matcher_free(rig->matcher);
	hits_clear(&rig->hits);
	triggers_free(rig->triggers);
	g_free(rig);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(rig_t, rig_free)

static const struct trigger_options once = { 0 }, many = { .multi_snapshot = true };

static void enter(struct rig *rig, uint32_t watch, pid_t tid, uint64_t us, uint32_t stack,
		  uint64_t arg)
{
	matcher_event(rig->matcher, &(struct watch_event){ watch, false, 1, tid, us * NS_PER_US,
							   stack, .args = { arg } });
}

static void leave(struct rig *rig, pid_t tid, uint64_t us, uint32_t stack)
{
	matcher_event(rig->matcher,
		      &(struct watch_event){ 0, true, 1, tid, us * NS_PER_US, .stack = stack });
}

// As "ARG:MICROSECONDS", with a + for "at least".
static void assert_hits(const struct rig *rig, const char *expected)
{
	g_autoptr(GString) text = g_string_new(NULL);
	for (size_t i = 0; i < rig->hits.list->len; i++) {
		const struct hit *hit = rig->hits.list->pdata[i];
		g_string_append_printf(text, "%s%lu:%lu%s", i ? " " : "", hit->args[0],
				       hit->duration_ns / NS_PER_US, hit->at_least ? "+" : "");
	}
	assert_string_equal(text->str, expected);
}

static json_int_t statistic(const struct rig *rig, const char *key)
{
	g_autoptr(json_t) all = matcher_statistics(rig->matcher);
	return json_integer_value(json_object_get(json_array_get(all, 0), key));
}

static void a_call_waits_for_its_return(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f", once);
	enter(rig, 0, 1, 100, 64, 5);
	assert_int_equal(hits_due_ns(&rig->hits), 100 * NS_PER_US + CALL_TAIL_NS);
	assert_false(hits_complete(&rig->hits, 200 * NS_PER_US));
	leave(rig, 1, 130, 64);
	assert_true(hits_complete(&rig->hits, 200 * NS_PER_US));
	enter(rig, 0, 1, 140, 64, 6);
	assert_hits(rig, "5:30");
	assert_int_equal(statistic(rig, "calls"), 2);
}

static void calls_pair_by_thread_and_frame(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	enter(rig, 0, 1, 10, 900, 1);
	enter(rig, 0, 2, 20, 900, 2);
	enter(rig, 0, 1, 30, 800, 3); // Recursion.
	leave(rig, 1, 130, 800); // Exactly the threshold.
	enter(rig, 0, 1, 140, 5000, 4); // A coroutine, which outlasts the first call.
	leave(rig, 1, 150, 900);
	leave(rig, 2, 160, 700); // No entry.
	leave(rig, 2, 170, 900);
	leave(rig, 1, 300, 5000);
	assert_hits(rig, "1:140 2:150 4:160");
	assert_int_equal(statistic(rig, "timed"), 4);
	assert_int_equal(statistic(rig, "p50_ns"), 140000);
	assert_int_equal(statistic(rig, "max_ns"), 160000);
}

// An event of thread 1 in the frame 64.
static void pass(struct rig *rig, uint64_t us, struct watch_event event)
{
	event.pid = event.tid = 1;
	event.time_ns = us * NS_PER_US;
	event.stack = 64;
	matcher_event(rig->matcher, &event);
}

static void a_call_goes_on_through_tail_calls(void **state)
{
	const struct watch_event jump = { .is_exit = true, .goes_on = true };
	const struct watch_event callee = { .callee = "g" },
				 back = { .is_exit = true, .callee = "g" };
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	enter(rig, 0, 1, 10, 64, 1);
	pass(rig, 20, jump);
	enter(rig, 0, 1, 21, 64, 9); // A clone of f.
	pass(rig, 30, jump);
	pass(rig, 31, callee);
	pass(rig, 210, back);
	pass(rig, 300, callee); // Another's call.
	pass(rig, 600, back);
	enter(rig, 0, 1, 700, 64, 2);
	pass(rig, 710, jump);
	pass(rig, 711, callee); // It throws.
	pass(rig, 900, callee);
	pass(rig, 910, back);
	enter(rig, 0, 1, 1000, 64, 3);
	pass(rig, 1300, jump);
	matcher_reset(rig->matcher, 1, 5);
	assert_hits(rig, "1:200 3:300+");
	assert_string_equal(((struct hit *)rig->hits.list->pdata[0])->callee, "g");
	assert_null(((struct hit *)rig->hits.list->pdata[1])->callee);
	assert_int_equal(statistic(rig, "calls"), 3);
	assert_int_equal(statistic(rig, "timed"), 1);
}

static void a_frame_is_found_at_any_depth(void **state)
{
	enum {
		DEPTH = 500
	};
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	for (uint32_t i = 0; i < DEPTH; i++)
		enter(rig, 0, 1, i == 7 ? 0 : 150, 64 * (DEPTH - i), i);
	leave(rig, 1, 160, 8); // No call has this frame.
	leave(rig, 1, 170, 64 * (DEPTH - 7));
	leave(rig, 1, 180, 64 * (DEPTH - 7)); // Nor this one any more.
	assert_int_equal(statistic(rig, "timed"), 1);
	for (uint32_t i = 0; i < DEPTH; i++)
		leave(rig, 1, 190, 64 * (DEPTH - i));
	assert_hits(rig, "7:170");
	assert_int_equal(statistic(rig, "timed"), DEPTH);
}

static void a_call_in_progress_counts_from_the_attach(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", once);
	matcher_event(rig->matcher,
		      &(struct watch_event){ 0, false, 1, 1, 1000, 64, .in_progress = true });
	leave(rig, 1, 501, 64);
	assert_hits(rig, "0:500+");
	assert_int_equal(statistic(rig, "timed"), 0);
}

static void a_stuck_call_fires_once(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>1s", many);
	enter(rig, 0, 1, 1, 64, 9);
	matcher_advance(rig->matcher, NS_PER_S + STUCK_GRACE_NS);
	assert_hits(rig, "");
	matcher_advance(rig->matcher, 3 * NS_PER_S + 1000);
	matcher_advance(rig->matcher, 4 * NS_PER_S);
	assert_hits(rig, "9:3000000+");
	leave(rig, 1, 5000001, 64);
	assert_hits(rig, "9:5000000");
}

static void a_call_left_by_an_exception_is_neither_stuck_nor_slow(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	enter(rig, 0, 1, 1, 64, 1);
	enter(rig, 0, 1, 500, 64, 2);
	leave(rig, 1, 510, 64);
	matcher_advance(rig->matcher, 5 * NS_PER_S);
	enter(rig, 0, 1, 5000001, 64, 3);
	rig->frames_are_gone = true;
	matcher_finish(rig->matcher, 9 * NS_PER_S);
	assert_hits(rig, "");
}

static void lost_events_make_no_false_hit(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	enter(rig, 0, 1, 1, 64, 1);
	matcher_reset(rig->matcher, 1, 2);
	leave(rig, 1, 900, 64);
	assert_hits(rig, "");
	assert_int_equal(statistic(rig, "lost_events"), 2);

	g_autoptr(rig_t) keyed = rig_new("a..b>100us", (struct trigger_options){ .key = "arg1" });
	enter(keyed, 0, 1, 1, 0, 7);
	matcher_advance(keyed->matcher, 5000);
	matcher_reset(keyed->matcher, 2, 2);
	enter(keyed, 1, 1, 900, 0, 7);
	matcher_finish(keyed->matcher, NS_PER_S);
	assert_hits(keyed, "");
}

static void a_call_seen_to_be_slow_fires_though_its_exit_is_lost(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	enter(rig, 0, 1, 10, 64, 1);
	matcher_advance(rig->matcher, 160 * NS_PER_US);
	assert_hits(rig, "");
	matcher_reset(rig->matcher, 1, 2);
	assert_hits(rig, "1:150+");
}

static void an_exit_that_is_on_its_way_still_counts(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	enter(rig, 0, 1, 10, 64, 1);
	matcher_advance(rig->matcher, 160 * NS_PER_US);
	rig->frames_are_gone = true;
	matcher_advance(rig->matcher, 400 * NS_PER_US);
	leave(rig, 1, 410, 64);
	matcher_finish(rig->matcher, NS_PER_S);
	assert_hits(rig, "1:400");
}

static void only_calls_of_no_consequence_take_the_short_way(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f>100us", many);
	const uint64_t durations[] = { 5, 100000, 100001, 5 };
	assert_int_equal(matcher_calls(rig->matcher, 0, 1, 64, durations, 4), 2);
	enter(rig, 0, 1, 10, 64, 1);
	assert_int_equal(matcher_calls(rig->matcher, 0, 1, 64, durations, 1), 0);
	assert_int_equal(matcher_calls(rig->matcher, 0, 1, 32, durations, 1), 1);
	assert_int_equal(statistic(rig, "calls"), 4);
	assert_int_equal(statistic(rig, "max_ns"), 100000);
	g_autoptr(rig_t) call = rig_new("f", once);
	assert_int_equal(matcher_calls(call->matcher, 0, 1, 64, durations, 1), 0);
}

static void intervals_pair_within_a_thread(void **state)
{
	g_autoptr(rig_t) rig = rig_new("a..b>100us", many);
	enter(rig, 0, 1, 10, 0, 1); // It never comes to its end.
	enter(rig, 0, 1, 500, 0, 2);
	enter(rig, 1, 2, 700, 0, 0);
	enter(rig, 1, 1, 800, 0, 0);
	enter(rig, 1, 1, 999, 0, 0);
	assert_hits(rig, "2:300");

	g_autoptr(rig_t) loop = rig_new("tick..tick>100us", many);
	enter(loop, 0, 1, 10, 0, 1);
	enter(loop, 0, 1, 20, 0, 2);
	enter(loop, 0, 1, 220, 0, 3);
	assert_hits(loop, "2:200");
}

static void keys_pair_across_threads_in_any_order(void **state)
{
	g_autoptr(rig_t) rig = rig_new(
		"a..b>100us", (struct trigger_options){ .key = "arg1", .multi_snapshot = true });
	const uint64_t wide = (UINT64_C(1) << 32) + 7;
	enter(rig, 1, 2, 50, 0, wide); // Thread 2's ring is read first.
	enter(rig, 1, 2, 400, 0, 7);
	enter(rig, 1, 2, 900, 0, 8);
	enter(rig, 0, 1, 10, 0, 7);
	enter(rig, 0, 1, 20, 0, wide);
	matcher_advance(rig->matcher, 500 * NS_PER_US);
	enter(rig, 0, 1, 600, 0, 8);
	matcher_advance(rig->matcher, 1000 * NS_PER_US);
	assert_hits(rig, "7:390 8:300");
}

static void open_keys_are_bounded_and_the_newest_stay(void **state)
{
	g_autoptr(rig_t) rig =
		rig_new("a..b", (struct trigger_options){ .key = "arg1", .multi_snapshot = true });
	for (uint64_t i = 1; i <= 300000; i++)
		enter(rig, 0, 1, i, 0, i);
	enter(rig, 1, 1, 300001, 0, 1);
	enter(rig, 1, 1, 300002, 0, 200000);
	matcher_finish(rig->matcher, NS_PER_S);
	assert_hits(rig, "200000:100002");
}

static void only_the_slowest_stay(void **state)
{
	g_autoptr(rig_t) rig = rig_new("f", (struct trigger_options){ .slowest = 2 });
	static const uint64_t lengths[] = { 5, 50, 3, 20, 70, 50, 1 };
	for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
		enter(rig, 0, 1, 100 * (i + 1), 64, i);
		leave(rig, 1, 100 * (i + 1) + lengths[i], 64);
	}
	assert_hits(rig, "1:50 4:70");
	assert_false(hits_complete(&rig->hits, NS_PER_S));
	enter(rig, 0, 1, 1000, 64, 9);
	matcher_finish(rig->matcher, 1060 * NS_PER_US);
	assert_hits(rig, "4:70 9:60+");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_call_waits_for_its_return),
		cmocka_unit_test(calls_pair_by_thread_and_frame),
		cmocka_unit_test(a_call_goes_on_through_tail_calls),
		cmocka_unit_test(a_frame_is_found_at_any_depth),
		cmocka_unit_test(a_call_in_progress_counts_from_the_attach),
		cmocka_unit_test(a_stuck_call_fires_once),
		cmocka_unit_test(a_call_left_by_an_exception_is_neither_stuck_nor_slow),
		cmocka_unit_test(lost_events_make_no_false_hit),
		cmocka_unit_test(a_call_seen_to_be_slow_fires_though_its_exit_is_lost),
		cmocka_unit_test(an_exit_that_is_on_its_way_still_counts),
		cmocka_unit_test(only_calls_of_no_consequence_take_the_short_way),
		cmocka_unit_test(intervals_pair_within_a_thread),
		cmocka_unit_test(keys_pair_across_threads_in_any_order),
		cmocka_unit_test(open_keys_are_bounded_and_the_newest_stay),
		cmocka_unit_test(only_the_slowest_stay),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
