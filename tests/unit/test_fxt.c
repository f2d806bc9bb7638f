#include "support.h"

#include <glib/gstdio.h>
#include <unistd.h>

#include "analysis/function_stats.h"
#include "formats/fxt.h"
#include "formats/input.h"
#include "formats/output.h"
#include "random_trace.h"
#include "trace/json_fields.h"

static char *folder;

static char *write_trace(const char *name, struct trace *trace, const struct random_shape *shape)
{
	g_autoptr(GError) error = NULL;
	char *path = g_build_filename(folder, name, NULL);
	g_remove(path);
	g_autoptr(output_t) output = output_open(path, NULL, &error);
	assert_no_error(error);
	g_autoptr(emitter_t) out = emitter_new(trace, output_start(output, trace));
	random_trace_emit(shape, out);
	assert_true(emitter_flush(out, &error) && output_finish(output, &error));
	return path;
}

static void read_trace(const char *path, struct trace *trace, struct sink *sink,
		       struct call_counter *counter)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(input_t) input = input_open(path, NULL, &error);
	assert_no_error(error);
	input_set_counter(input, counter);
	input_read(input, trace, sink, &error);
	assert_no_error(error);
}

static void check_round_trip(const char *name, struct random_shape shape)
{
	g_autoptr(trace_t) original = trace_new();
	g_autoptr(transcript_t) expected = transcript_new(original);
	g_autoptr(emitter_t) out = emitter_new(original, &expected->sink);
	random_trace_emit(&shape, out);

	g_autoptr(trace_t) written = trace_new();
	g_autofree char *path = write_trace(name, written, &shape);
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(transcript_t) found = transcript_new(trace);
	read_trace(path, trace, &found->sink, NULL);
	assert_int_equal(trace_warnings(trace)->len, 0);
	g_autofree char *expected_text = transcript_text(expected);
	g_autofree char *found_text = transcript_text(found);
	assert_true(strlen(expected_text) > shape.events);
	assert_true(strcmp(found_text, expected_text) == 0);
	g_remove(path);
}

static void every_event_survives(void **state)
{
	for (uint32_t seed = 0; seed < 30; seed++)
		check_round_trip("t.fxt", (struct random_shape){ seed, 2000, 1 + seed % 4, 9,
								 1 << seed % 6, seed % 5 == 0 });
}

static void calls_survive_block_borders_and_compression(void **state)
{
	check_round_trip("t.fxt", (struct random_shape){ 1, 150000, 3, 50, 100, true });
	check_round_trip("t.fxt.gz", (struct random_shape){ 2, 40000, 3, 50, 3, false });
	check_round_trip("t.fxt.zst", (struct random_shape){ 3, 40000, 3, 50, 3, false });
}

static void threads_and_names_outnumber_the_indexes(void **state)
{
	check_round_trip("t.fxt", (struct random_shape){ 4, 120000, 700, 40000, 50, false });
}

static void tables_and_notes_survive(void **state)
{
	g_autoptr(trace_t) written = trace_new();
	g_autofree char *long_name = g_strnfill(100000, '\xe9');
	trace_add_function(written, &(struct trace_function){ .name = long_name });
	trace_name_process(written, 100, "ser\xffver");
	field_set_text(trace_notes(written), "long", long_name);
	g_autofree char *path =
		write_trace("t.fxt", written, &(struct random_shape){ 5, 100, 3, 2, 9, true });
	g_autoptr(trace_t) trace = trace_new();
	read_trace(path, trace, NULL, NULL);
	assert_string_equal(trace_function(trace, 0)->name, long_name);
	assert_string_equal(trace_process_name(trace, 100), "ser\xffver");
	assert_int_equal(trace_thread(trace, 0)->pid, 0);
	assert_int_equal(trace_thread(trace, 2)->pid, 100);
	assert_string_equal(trace_thread(trace, 2)->name, "t2");
	assert_true(json_equal(trace_notes(trace), trace_notes(written)));
	g_remove(path);
}

static json_t *rows_of(const char *path, bool counted)
{
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(function_stats_t) stats = function_stats_new(trace);
	read_trace(path, trace, function_stats_sink(stats),
		   counted ? function_stats_counter(stats) : NULL);
	return function_stats_rows(stats);
}

static void a_counter_gets_the_same_calls_as_a_sink(void **state)
{
	g_autoptr(trace_t) written = trace_new();
	g_autofree char *path = write_trace("t.fxt", written,
					    &(struct random_shape){ 6, 200000, 5, 30, 300, false });
	g_autoptr(json_t) from_events = rows_of(path, false);
	g_autoptr(json_t) from_calls = rows_of(path, true);
	assert_int_equal(json_array_size(from_events), 30);
	assert_true(json_equal(from_events, from_calls));
	g_remove(path);
}

static void a_plain_call_takes_three_words(void **state)
{
	g_autoptr(trace_t) trace = trace_new();
	g_autofree char *path = g_build_filename(folder, "t.fxt", NULL);
	g_autoptr(output_t) output = output_open(path, NULL, NULL);
	g_autoptr(emitter_t) out = emitter_new(trace, output_start(output, trace));
	trace_add_thread(trace, 1, 1, "t");
	trace_add_function(trace, &(struct trace_function){ .name = "f" });
	for (uint64_t i = 0; i < 200000; i++)
		emit(out, (struct event){ i, .kind = i % 4 < 2 ? EVENT_BEGIN : EVENT_END });
	assert_true(emitter_flush(out, NULL) && output_finish(output, NULL));
	GStatBuf status;
	assert_int_equal(g_stat(path, &status), 0);
	assert_in_range(status.st_size, 100000 * 24, 100000 * 24 + 2000);
	g_remove(path);
}

static void the_largest_instant_fits_a_record(void **state)
{
	g_autoptr(trace_t) written = trace_new();
	g_autofree char *path = g_build_filename(folder, "t.fxt", NULL);
	g_autofree char *text = g_strnfill(5000, 'x');
	struct event_arg args[FXT_MOST_ARGS + 1];
	for (size_t i = 0; i < G_N_ELEMENTS(args); i++)
		args[i] = (struct event_arg){ text, text, 0 };
	g_autoptr(output_t) output = output_open(path, NULL, NULL);
	g_autoptr(emitter_t) out = emitter_new(written, output_start(output, written));
	emit(out, (struct event){ 1, NO_THREAD, trace_add_name(written, text), EVENT_INSTANT,
				  .arg_count = G_N_ELEMENTS(args), .args = args });
	assert_true(emitter_flush(out, NULL) && output_finish(output, NULL));
	g_autoptr(collector_t) found = collector_new();
	read_trace(path, found->trace, &found->sink, NULL);
	assert_int_equal(trace_warnings(found->trace)->len, 0);
	assert_int_equal(found->events->len, 1);
	assert_int_equal(g_array_index(found->events, struct event, 0).arg_count,
			 G_N_ELEMENTS(args));
	g_remove(path);
}

static void a_cut_trace_is_read_up_to_the_cut(void **state)
{
	g_autoptr(trace_t) written = trace_new();
	g_autofree char *path =
		write_trace("t.fxt", written, &(struct random_shape){ 7, 400, 2, 5, 9, false });
	GStatBuf status;
	assert_int_equal(g_stat(path, &status), 0);
	size_t more = SIZE_MAX;
	for (off_t size = status.st_size - 1; size >= FXT_WORD; size -= 61) {
		assert_int_equal(truncate(path, size), 0);
		g_autoptr(collector_t) found = collector_new();
		read_trace(path, found->trace, &found->sink, NULL);
		size_t begins = 0, ends = 0;
		for (size_t i = 0; i < found->events->len; i++) {
			begins += g_array_index(found->events, struct event, i).kind == EVENT_BEGIN;
			ends += g_array_index(found->events, struct event, i).kind == EVENT_END;
		}
		assert_int_equal(begins, ends);
		assert_true(begins <= more && (begins > 150 || more != SIZE_MAX));
		more = begins;
		if (size % FXT_WORD || begins)
			assert_non_null(
				strstr(trace_warnings(found->trace)->pdata[0], "cut short"));
	}
	g_remove(path);
}

static void a_newer_layout_is_refused(void **state)
{
	g_autoptr(trace_t) written = trace_new();
	g_autofree char *path =
		write_trace("t.fxt", written, &(struct random_shape){ 8, 10, 1, 1, 9, true });
	g_autofree char *bytes = NULL;
	size_t size;
	assert_true(g_file_get_contents(path, &bytes, &size, NULL));
	uint64_t *word = (uint64_t *)bytes;
	while (fxt_bits(*word, 0, 4) != FXT_BLOB)
		word += fxt_bits(*word, 4, 12);
	word[1]++;
	assert_true(g_file_set_contents(path, bytes, size, NULL));
	g_autoptr(GError) error = NULL;
	g_autoptr(input_t) input = input_open(path, NULL, NULL);
	assert_false(input_read(input, written, NULL, &error));
	assert_error_has(error, "a newer rearview wrote this trace");
	g_remove(path);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_event_survives),
		cmocka_unit_test(calls_survive_block_borders_and_compression),
		cmocka_unit_test(threads_and_names_outnumber_the_indexes),
		cmocka_unit_test(tables_and_notes_survive),
		cmocka_unit_test(a_counter_gets_the_same_calls_as_a_sink),
		cmocka_unit_test(a_plain_call_takes_three_words),
		cmocka_unit_test(the_largest_instant_fits_a_record),
		cmocka_unit_test(a_cut_trace_is_read_up_to_the_cut),
		cmocka_unit_test(a_newer_layout_is_refused),
	};
	folder = g_dir_make_tmp("rearview-fxt-XXXXXX", NULL);
	int failed = cmocka_run_group_tests(tests, NULL, NULL);
	g_rmdir(folder);
	g_free(folder);
	return failed;
}
