#include "support.h"

#include <signal.h>

#include "record/triggers.h"

static struct triggers *parse(struct trigger_options options, const char *spec, GError **error)
{
	options.specs = (char *[]){ (char *)spec, NULL };
	if (!options.slower_than_ns)
		options.slower_than_ns = NO_DURATION;
	return triggers_new(&options, error);
}

static void only_a_final_duration_is_a_threshold(void **state)
{
	static const char *const cases[][4] = {
		{ "f", "f", NULL, NULL },
		{ "f > 2 ms", "f", NULL, "2 ms" },
		{ "f>.5s", "f", NULL, ".5s" },
		{ "f<int>", "f<int>", NULL, NULL },
		{ "f<int>>2ms", "f<int>", NULL, "2ms" },
		{ "operator>", "operator>", NULL, NULL },
		{ "operator>>>1us", "operator>>", NULL, "1us" },
		{ "<A as B>::f", "<A as B>::f", NULL, NULL },
		{ "a..b>2ms", "a", "b", "2ms" },
		{ "a@x.so..b.part.0", "a@x.so", "b.part.0", NULL },
		{ "line:../a.c:3", "line:../a.c:3", NULL, NULL },
		{ "line:../a.c:3..line:../a.c:9", "line:../a.c:3", "line:../a.c:9", NULL },
		{ "log(char*, ...)", "log(char*, ...)", NULL, NULL },
		{ "_ZN9core..fmt1fE", "_ZN9core..fmt1fE", NULL, NULL },
		{ "_ZN1aE..b", "_ZN1aE", "b", NULL },
		{ ".>2ms", ".", NULL, "2ms" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_auto(spec_parts_t) parts = spec_split(cases[i][0]);
		assert_string_equal(parts.begin, cases[i][1]);
		assert_int_equal(g_strcmp0(parts.end, cases[i][2]), 0);
		assert_int_equal(g_strcmp0(parts.threshold, cases[i][3]), 0);
	}
}

static void places_are_parsed(void **state)
{
	g_autoptr(watch_t) address = watch_parse("addr:0x1a2B@libz", NULL);
	assert_int_equal(address->address, 0x1a2b);
	assert_string_equal(address->module, "libz");
	g_autoptr(watch_t) line = watch_parse("line:src/a.c:12:7", NULL);
	assert_string_equal(line->file, "src/a.c");
	assert_int_equal(line->line, 12);
	static const char *const pipes[] = { "signal:SIGPIPE", "signal:pipe", "signal:13" };
	for (size_t i = 0; i < G_N_ELEMENTS(pipes); i++) {
		g_autoptr(watch_t) signal = watch_parse(pipes[i], NULL);
		assert_int_equal(signal->signal, SIGPIPE);
	}
	const struct {
		const char *text;
		int number;
	} realtime[] = { { "signal:SIGRTMIN", SIGRTMIN },
			 { "signal:SIGRTMIN+1", SIGRTMIN + 1 },
			 { "signal:rtmax-2", SIGRTMAX - 2 },
			 { "signal:RTMAX", SIGRTMAX } };
	for (size_t i = 0; i < G_N_ELEMENTS(realtime); i++) {
		g_autoptr(watch_t) signal = watch_parse(realtime[i].text, NULL);
		assert_int_equal(signal->signal, realtime[i].number);
	}
	// Neither a prefix nor a number.
	static const char *const names[] = { "signal::emit", "add", "line::draw" };
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		g_autoptr(watch_t) function = watch_parse(names[i], NULL);
		assert_string_equal(watch_function_name(function), names[i]);
	}
}

static void options_decide_the_kind(void **state)
{
	g_autoptr(triggers_t) call = parse((struct trigger_options){ 0 }, "f", NULL);
	assert_int_equal(call->list[0].kind, TRIGGER_CALL);
	assert_int_equal(call->most_hits, 1);
	g_autoptr(triggers_t) slow = parse(
		(struct trigger_options){ .slower_than_ns = 7, .multi_snapshot = true }, "f", NULL);
	assert_int_equal(slow->list[0].kind, TRIGGER_SLOW);
	assert_int_equal(slow->list[0].threshold_ns, 7);
	assert_int_equal(slow->most_hits, 100);
	g_autoptr(triggers_t) turn = parse((struct trigger_options){ .key = "arg2" }, "f..f", NULL);
	assert_int_equal(turn->watches->len, 1);
	assert_int_equal(turn->list[0].key, 1);
}

static void mistakes_are_explained(void **state)
{
	static const struct {
		struct trigger_options options;
		const char *spec, *message;
	} cases[] = {
		{ { 0 }, "", "name is missing" },
		{ { 0 }, ">2ms", "name is missing" },
		{ { 0 }, "a..", "name is missing" },
		{ { 0 }, "..b", "name is missing" },
		{ { 0 }, "f>2", "--trigger 'f>2'" },
		{ { 0 }, "f>soon", "soon" },
		{ { 0 }, "f>-1ms", "-1ms" },
		{ { 0 }, "addr:xyz", "hexadecimal" },
		{ { 0 }, "addr:10>1ms", "has a duration" },
		{ { 0 }, "line:a.c", "FILE:LINE" },
		{ { 0 }, "signal:SIGNOPE", "kill -l" },
		{ { 0 }, "signal:RTMIN+31", "kill -l" },
		{ { 0 }, "signal:RTMAX+1", "kill -l" },
		{ { 0 }, "signal:KILL", "needs no trigger" },
		{ { 0 }, "signal:INT..f", "one end of an interval" },
		{ { .key = "arg7" }, "a..b", "arg1" },
		{ { .key = "arg1" }, "a", "--key needs an interval" },
		{ { .slower_than_ns = 1 }, "a>2ms", "--slower-than needs" },
		{ { .slowest = 1 }, "signal:INT", "--slowest needs" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GError) error = NULL;
		assert_null(parse(cases[i].options, cases[i].spec, &error));
		assert_true(error_is(error, ERROR_USAGE));
		assert_error_has(error, cases[i].message);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_final_duration_is_a_threshold),
		cmocka_unit_test(places_are_parsed),
		cmocka_unit_test(options_decide_the_kind),
		cmocka_unit_test(mistakes_are_explained),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
