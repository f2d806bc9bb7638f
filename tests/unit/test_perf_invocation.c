// The command lines must be those that magic-trace has proven on the hardware.
#include "support.h"

#include "perf/perf_invocation.h"

#define NORMAL "--event=intel_pt/cyc=1,cyc_thresh=1,mtc_period=0"
#define CONTROL "--control=fd:3,4"

struct example {
	const char *extra; // JSON, with ' for ".
	struct source_options options;
	unsigned version;
	bool no_cycles;
	const char *expected; // After `--timestamp`, or part of the error.
	const char *notice;
};

static void check(struct example example)
{
	g_autofree char *text = g_strdelimit(g_strdup(example.extra ?: "{}"), "'", '"');
	g_autoptr(json_t) extra = json_loads(text, 0, NULL);
	example.options.extra = extra;
	g_auto(perf_invocation_t) invocation = { 0 };
	g_autoptr(GError) error = NULL;
	if (!perf_invocation_init(&invocation, "perf", example.version ?: 6001,
				  &(struct pt_pmu){ !example.no_cycles }, &example.options,
				  &error)) {
		assert_true(error_is(error, ERROR_USAGE));
		assert_error_has(error, example.expected);
		return;
	}
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	g_array_append_vals(pids, ((pid_t[]){ 7, 9 }), 2);
	g_auto(GStrv) words = perf_invocation_words(&invocation, "D/perf.data", pids);
	g_autofree char *line = g_strjoinv(" ", words);
	g_autofree char *expected =
		g_strconcat("perf record -o D/perf.data --timestamp ", example.expected, NULL);
	assert_string_equal(line, expected);
	assert_int_equal(invocation.notices->len, !!example.notice);
	if (example.notice)
		assert_non_null(strstr(invocation.notices->pdata[0], example.notice));
}

#define CHECK(...) check((struct example){ __VA_ARGS__ })

static void test_modes(void **state)
{
	CHECK(.expected = NORMAL "/u -p 7,9 --snapshot=e " CONTROL);
	CHECK(.options.main_thread = true,
	      .expected = NORMAL "/u --per-thread -t 7,9 --snapshot=e " CONTROL);
	CHECK(.options.full_directory = "D", .expected = NORMAL "/u -p 7,9 " CONTROL);
	CHECK("{'trace-include-kernel': true}",
	      .expected = NORMAL "/uk -p 7,9 --snapshot=e " CONTROL " --kcore");
	CHECK("{'trace-kernel-only': true}",
	      .expected = NORMAL "/k -p 7,9 --snapshot=e " CONTROL " --kcore");
}

static void test_sizes(void **state)
{
	CHECK(.options.ring_bytes = 4 << 20,
	      .expected = NORMAL "/u -p 7,9 --snapshot=e " CONTROL " -m,1024");
	CHECK(.options.ring_bytes = 9000, .version = 5004,
	      .expected = NORMAL "/u -p 7,9 --snapshot=e -m,4", .notice = "rounded to 16");
	CHECK(.options.ring_bytes = UINT64_MAX, .version = 5004,
	      .expected = NORMAL "/u -p 7,9 --snapshot=e -m,68719476736", .notice = "rounded");
}

static void test_resolutions(void **state)
{
	CHECK("{'timer-resolution': 'Low'}", .version = 5009,
	      .expected = "--event=intel_pt//u -p 7,9 --snapshot=e");
	CHECK("{'timer-resolution': 'high'}", .version = 5009,
	      .expected = NORMAL ",noretcomp=1/u -p 7,9 --snapshot=e");
	CHECK(.no_cycles = true, .version = 5009,
	      .expected = "--event=intel_pt//u -p 7,9 --snapshot=e",
	      .notice = "cannot count cycles");
	CHECK("{'timer-resolution': '(Custom (psb_period 3) (noretcomp false) (cyc true))'}",
	      .version = 5009,
	      .expected = "--event=intel_pt/cyc=1,noretcomp=0,psb_period=3/u -p 7,9 --snapshot=e");
	CHECK("{'timer-resolution': '(Custom (cyc 7))'}", .expected = "not '(Custom (cyc 7))'");
	CHECK("{'timer-resolution': '(Custom (speed 1))'}", .expected = "Low, Normal, High or");
}

static void test_extra_events(void **state)
{
	CHECK("{'events': 'branch-misses,cache-misses'}", .options.main_thread = true,
	      .version = 5009,
	      .expected = NORMAL
	      "/u,branch-misses/period=50/uP,cache-misses/period=1/uP -t 7,9 --snapshot=e");
	CHECK("{'events': '((when_to_sample (Frequency 99)) (name Cache_misses) (precision Zero_skid))'}",
	      .version = 5009,
	      .expected = NORMAL "/u,cache-misses/freq=99/uppp -p 7,9 --snapshot=e");
	CHECK("{'events': 'cycles'}", .expected = "not 'cycles'");
}

static void test_old_versions(void **state)
{
	assert_int_equal(perf_version_parse("perf version 5.10.0-23.g1a2b\n"), 5010);
	assert_int_equal(perf_version_parse("WARNING: perf not found"), 0);
	CHECK(.version = 4019, .expected = NORMAL "/u -p 7,9 --snapshot", .notice = "before 5.4");
	CHECK("{'trace-kernel-only': true}", .version = 5004,
	      .expected = NORMAL "/k -p 7,9 --snapshot=e", .notice = "before 5.5");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_modes),	     cmocka_unit_test(test_sizes),
		cmocka_unit_test(test_resolutions),  cmocka_unit_test(test_extra_events),
		cmocka_unit_test(test_old_versions),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
