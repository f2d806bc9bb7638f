#include "support.h"

#include "perf/script_line.h"

struct counts {
	size_t lines, calls, returns, starts, ends, errors, samples, frames;
};

static void test_the_lines_of_real_recordings(void **state)
{
	static const struct {
		const char *name;
		struct counts counts;
	} files[] = {
		{ "hello_world_userspace.perf", { 8841, 717, 713, 141, 115 + 26, 0, 0, 0 } },
		{ "demo_with_branch_misses.perf", { 10003, 1164, 1154, 75, 35 + 40, 0, 1723, 0 } },
		{ "page_fault.perf", { 490, 131, 132, 1, 0, 1, 0, 0 } },
		{ "btree_rebalance_decode_error.perf", { 49, 10, 9, 1, 0, 2, 0, 0 } },
		{ "memmove_decode_error.perf", { 16, 2, 2, 1, 0, 1, 0, 0 } },
		{ "simple_gogo.perf", { 61, 11, 8, 1, 0, 0, 0, 0 } },
		{ "ocaml_exceptions.perf", { 27, 21, 0, 0, 0, 0, 0, 0 } },
		{ "ocaml_exceptions_poptrap_corner_case.perf", { 9, 1, 1, 0, 0, 0, 0, 0 } },
		{ "c_demo_sampling.perf", { 6799, 0, 0, 0, 0, 0, 530, 5739 } },
		{ "ocaml_demo_sampling.perf", { 444, 0, 0, 0, 0, 0, 71, 303 } },
		{ "v1.0.1/hello_world_userspace.perf", { 251, 34, 31, 9, 4 + 5, 0, 0, 0 } },
		{ "v1.0.1/page_fault.perf", { 490, 131, 132, 1, 0, 1, 0, 0 } },
		{ "v1.0.1/btree_rebalance_decode_error.perf", { 49, 10, 9, 1, 0, 2, 0, 0 } },
		{ "v1.0.1/memmove_decode_error.perf", { 16, 2, 2, 1, 0, 1, 0, 0 } },
		{ "from-history/hello_world_with_kernel_tracing.2022-04-13.perf",
		  { 6788, 934, 936, 65, 0, 0, 0, 0 } },
	};
	g_autofree char *folder = shared_data("magic-trace");
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
		g_autofree char *path = g_build_filename(folder, files[i].name, NULL), *text = NULL;
		assert_true(g_file_get_contents(path, &text, NULL, NULL));
		g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
		struct counts counts = { 0 };
		for (char **at = lines; *at && (at[1] || **at); at++) {
			struct script_line line;
			enum line_kind kind = script_line_parse(*at, &line);
			assert_int_not_equal(kind, LINE_UNKNOWN);
			counts.lines++;
			counts.calls += line.flags == FLAG_CALL;
			counts.returns += line.flags == FLAG_RETURN;
			counts.starts += line.flags == FLAG_START;
			counts.ends += !!(line.flags & FLAG_END);
			counts.errors += kind == LINE_ERROR;
			counts.samples += kind == LINE_SAMPLE;
			counts.frames += kind == LINE_FRAME;
		}
		assert_memory_equal(&counts, &files[i].counts, sizeof(counts));
	}
}

static void test_names_with_blanks_and_brackets(void **state)
{
	char text[] =
		"Web Content 7/8 [003] 12.5: 1 branches:u: call (x) a0 f(int) const+0x10 (/my (1)/a.so (deleted)) => b0 operator()(a+b)+0x0 (b.so)";
	struct script_line line;
	assert_int_equal(script_line_parse(text, &line), LINE_BRANCH);
	assert_string_equal(line.command, "Web Content");
	assert_true(line.pid == 7 && line.tid == 8 && line.time_ns == 12500000000);
	assert_int_equal(line.flags, FLAG_CALL | FLAG_IN_TRANSACTION);
	assert_string_equal(line.from.symbol, "f(int) const");
	assert_string_equal(line.from.path, "/my (1)/a.so (deleted)");
	assert_string_equal(line.to.symbol, "operator()(a+b)");
	assert_int_equal(line.to.address, 0xb0);
}

static void test_flags_of_later_versions(void **state)
{
	const struct {
		const char *words;
		unsigned flags;
	} cases[] = {
		{ "tr end  async", FLAG_END | FLAG_ASYNC },
		{ "tr strt jmp", FLAG_START | FLAG_JUMP },
		{ "tr strt tr end", FLAG_START | FLAG_END },
		{ "jcc/miss/", FLAG_CONDITIONAL },
		{ "tx abrt", FLAG_ABORT },
		{ "sysret (D)", FLAG_LEAVE_KERNEL },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text = g_strdup_printf("1/1 1.0: %s 1 a => 2 b", cases[i].words);
		struct script_line line;
		assert_int_equal(script_line_parse(text, &line), LINE_BRANCH);
		assert_int_equal(line.flags, cases[i].flags);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_lines_of_real_recordings),
		cmocka_unit_test(test_names_with_blanks_and_brackets),
		cmocka_unit_test(test_flags_of_later_versions),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
