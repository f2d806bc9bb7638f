#include "support.h"

#include "record/filter.h"

// "1+f@10" begins f on thread 1 at time 10, and "1-f@20" ends it.
static bool produce(void *script, struct trace *trace, struct sink *sink, GError **error)
{
	g_autoptr(emitter_t) out = emitter_new(trace, sink);
	g_auto(GStrv) steps = g_strsplit(script, " ", -1);
	for (char **step = steps; *step; step++) {
		g_auto(GStrv) parts = g_strsplit(*step + 2, "@", 2);
		struct trace_function function = { parts[0], "", "", "", 0 };
		emit(out, (struct event){ g_ascii_strtoull(parts[1], NULL, 10),
					  trace_add_thread(trace, 1, **step - '0', NULL),
					  trace_add_function(trace, &function),
					  .kind = (*step)[1] == '+' ? EVENT_BEGIN : EVENT_END });
	}
	return emitter_flush(out, error);
}

// A cut edge has a ?, and one that resumes a call a ~ too.
static void assert_filtered(const char *script, const char *expected)
{
	g_autoptr(collector_t) all = collector_new();
	g_autoptr(GError) error = NULL;
	filter_run("(on off)", FILTER_MISS_FAILS, produce, (char *)script, all->trace, &all->sink,
		   &error);
	assert_no_error(error);
	g_autoptr(GString) text = g_string_new(NULL);
	for (size_t i = 0; i < all->events->len; i++) {
		struct event event = g_array_index(all->events, struct event, i);
		g_string_append_printf(text, "%s%d%c%s@%lu%s%s", i ? " " : "",
				       trace_thread(all->trace, event.thread)->tid,
				       event.kind == EVENT_BEGIN ? '+' : '-',
				       trace_function(all->trace, event.id)->name, event.time_ns,
				       event.flags ? "?" : "",
				       event.flags & EVENT_CONTINUED ? "~" : "");
	}
	assert_string_equal(text->str, expected);
}

static void callers_are_cut_at_the_edges(void **state)
{
	assert_filtered("1+main@0 1+a@1 1-a@2 1+on@3 1-on@4 1+off@5 1-off@6 1+on@7 1-on@8 1-main@9",
			"1+main@3? 1+on@3 1-on@4 1-main@5? 1+main@7?~ 1+on@7 1-on@8 1-main@9");
}

static void the_windows_hold_for_every_thread(void **state)
{
	assert_filtered("2+a@0 2-a@4 2+b@6 2-b@7 1+on@3 1-on@3 3+off@5 3-off@6",
			"2+a@3? 2-a@4 1+on@3 1-on@3");
}

static void mistakes_are_explained(void **state)
{
	g_autoptr(collector_t) all = collector_new();
	g_autoptr(GError) error = NULL;
	assert_false(filter_run("(on off)", FILTER_MISS_FAILS, produce, "1+a@0 1-a@1", all->trace,
				&all->sink, &error));
	assert_error_has(error, "no call of 'on'");
	static const char *const bad[] = { "", "(", "()", "(a)", "(a b c)", "(a 'b)" };
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
		g_clear_error(&error);
		assert_null(filter_names(bad[i], &error));
		assert_error_has(error, "two function names");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(callers_are_cut_at_the_edges),
		cmocka_unit_test(the_windows_hold_for_every_thread),
		cmocka_unit_test(mistakes_are_explained),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
