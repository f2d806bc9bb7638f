#include "support.h"

#include "analysis/explain.h"
#include "base/clock.h"
#include "trace/json_fields.h"

#define MS NS_PER_MS

enum {
	SERVER,
	OTHER
};

// A trace that a test writes as it goes, in which the server has CPU 0 from the start.
struct story {
	struct event_feed feed;
	struct trace *trace;
	GArray *events;
	uint64_t now_ns;
	json_t *explanation;
};

static bool tell_story(struct event_feed *feed, const struct range *range, struct sink *sink,
		       GError **error)
{
	const GArray *events = ((struct story *)feed)->events;
	return sink->consume(sink, (const struct event *)events->data, events->len, error);
}

static void add(struct story *story, struct event event)
{
	event.time_ns = story->now_ns;
	g_array_append_val(story->events, event);
}

static void edge(struct story *story, enum event_kind kind, const char *name)
{
	uint32_t id = trace_add_function(story->trace, &(struct trace_function){ .name = name });
	add(story, (struct event){ .thread = SERVER, .id = id, .kind = kind });
}

static void call(struct story *story, const char *name, uint64_t ns)
{
	edge(story, EVENT_BEGIN, name);
	story->now_ns += ns;
	edge(story, EVENT_END, name);
}

static void hand_over(struct story *story, uint32_t from, enum thread_state state, uint32_t to)
{
	add(story,
	    (struct event){ .thread = from, .id = to, .kind = EVENT_SWITCH, .sched.state = state });
}

static void lose_cpu(struct story *story, enum thread_state state, uint32_t to, uint64_t ns)
{
	hand_over(story, SERVER, state, to);
	story->now_ns += ns;
	hand_over(story, to, STATE_RUNNABLE, SERVER);
}

static void gap(struct story *story, enum gap_kind kind, uint64_t ns)
{
	add(story, (struct event){ .thread = SERVER,
				   .id = kind,
				   .kind = EVENT_GAP,
				   .cpu = NO_CPU,
				   .duration_ns = ns });
}

// Thirty typical calls, and the begin of one more.
static int set_up(void **state)
{
	struct story *story = *state = g_new(struct story, 1);
	*story = (struct story){ { tell_story },
				 trace_new(),
				 .events = g_array_new(false, false, sizeof(struct event)) };
	trace_add_thread(story->trace, 10, 10, "server");
	trace_add_thread(story->trace, 20, 20, "other");
	hand_over(story, NO_THREAD, STATE_RUNNABLE, SERVER);
	for (int i = 0; i < 30; i++) {
		edge(story, EVENT_BEGIN, "serve");
		call(story, "parse", 1000);
		call(story, "reply", 2000);
		edge(story, EVENT_END, "serve");
	}
	edge(story, EVENT_BEGIN, "serve");
	return 0;
}

static int tear_down(void **state)
{
	struct story *story = *state;
	json_decref(story->explanation);
	trace_free(story->trace);
	g_array_unref(story->events);
	g_free(story);
	return 0;
}

static void finish(struct story *story)
{
	edge(story, EVENT_END, "serve");
	g_autoptr(GError) error = NULL;
	story->explanation = explain(story->trace, &story->feed,
				     &(struct explain_options){ .range = RANGE_ALL }, &error);
	assert_no_error(error);
}

static const json_t *assert_cause(const struct story *story, size_t index, const char *kind,
				  const char *reason, const char *function, uint64_t ns)
{
	const json_t *cause = json_array_get(json_object_get(story->explanation, "causes"), index);
	const json_t *path = json_object_get(cause, "path");
	assert_string_equal(field_text(cause, "kind"), kind);
	assert_string_equal(field_text(cause, "reason"), reason);
	assert_string_equal(json_string_value(json_array_get(path, json_array_size(path) - 1)),
			    function);
	assert_int_equal(field_count(cause, "ns"), ns);
	return cause;
}

static void extra_time_is_ranked_by_path(void **state)
{
	struct story *story = *state;
	for (int i = 0; i < 2001; i++)
		call(story, "parse", 1000);
	call(story, "reply", 3 * MS + 2000);
	call(story, "rotate_log", 4 * MS);
	finish(story);
	assert_int_equal(field_count(story->explanation, "typical_ns"), 3000);
	assert_int_equal(field_count(story->explanation, "usual_ns"), 3000);
	assert_cause(story, 0, "cpu", "new_path", "rotate_log", 4 * MS);
	assert_cause(story, 1, "cpu", "slower", "reply", 3 * MS);
	assert_int_equal(
		field_count(assert_cause(story, 2, "cpu", "more_calls", "parse", 2 * MS), "calls"),
		2001);
}

static void tiny_calls_are_not_blamed_for_the_probes(void **state)
{
	struct story *story = *state;
	json_object_set_new(trace_notes(story->trace), "call_cost_ns", json_real(40));
	for (int i = 0; i < 100000; i++) {
		call(story, "tiny", 25);
		story->now_ns += 20;
	}
	call(story, "heavy", 2 * MS + 20);
	story->now_ns += 20;
	finish(story);
	assert_cause(story, 0, "tracer", "probes", "tiny", 4 * MS + 40);
	assert_cause(story, 1, "cpu", "new_path", "heavy", 2 * MS);
	assert_cause(story, 2, "cpu", "new_path", "tiny", MS / 2);
}

static void time_off_the_cpu_is_split_by_kind(void **state)
{
	struct story *story = *state;
	lose_cpu(story, STATE_RUNNABLE, OTHER, 5 * MS);
	gap(story, GAP_THROTTLED, 5 * MS); // Too wide: the last millisecond is a sleep.
	lose_cpu(story, STATE_RUNNABLE, NO_THREAD, 4 * MS);
	lose_cpu(story, STATE_UNINTERRUPTIBLE, NO_THREAD, 3 * MS);
	gap(story, GAP_TRACER, 2 * MS);
	lose_cpu(story, STATE_STOPPED, NO_THREAD, 2 * MS);
	gap(story, GAP_LOST_CALLS, MS);
	story->now_ns += MS;
	finish(story);
	const json_t *waited = assert_cause(story, 0, "preempted", "time", "serve", 5 * MS);
	assert_string_equal(field_text(json_object_get(waited, "by"), "name"), "other");
	assert_cause(story, 1, "throttled", "time", "serve", 4 * MS);
	assert_cause(story, 2, "blocked", "slower", "serve", 3 * MS);
	assert_cause(story, 3, "tracer", "time", "serve", 2 * MS);
	assert_cause(story, 4, "unknown", "slower", "serve", MS);
	g_autofree char *text = explanation_text(story->explanation);
	assert_non_null(
		strstr(text, "  5.00 ms  33%  waiting for CPU 0, held by \"other\" (20)\n"));
}

static void waiting_for_work_is_not_unusual(void **state)
{
	struct story *story = *state;
	call(story, "__epoll_wait", 500 * MS);
	finish(story);
	assert_true(json_is_false(json_object_get(story->explanation, "stands_out")));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(extra_time_is_ranked_by_path, set_up, tear_down),
		cmocka_unit_test_setup_teardown(tiny_calls_are_not_blamed_for_the_probes, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(time_off_the_cpu_is_split_by_kind, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(waiting_for_work_is_not_unusual, set_up, tear_down),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
