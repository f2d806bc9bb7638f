#include "support.h"

#include <glib/gstdio.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "sample/perf_event.h"
#include "sample/sample_decode.h"
#include "sample/walker.h"

// Samples 1 to `count`, a millisecond apart, in [unknown], and every third in [exec] on top.
static struct collector *record_and_decode(uint64_t ring_bytes, uint64_t count, size_t snapshots)
{
	g_autofree char *folder = g_dir_make_tmp("rearview-XXXXXX", NULL);
	struct source_options options = { .ring_bytes = ring_bytes };
	struct sample_history *history = history_new(&options, NULL);
	struct sample_frames *frames = frames_new();
	struct sample_track *track = track_new(history, 5, 6);
	track_set_name(track, "worker");
	uint64_t origin_ns = clock_now_ns();
	struct stack stack = {
		0, { frames_mark(frames, MARK_UNKNOWN), frames_mark(frames, MARK_EXEC) }
	};
	for (uint64_t i = 1; i <= count; i++) {
		stack.depth = i % 3 ? 1 : 2;
		track_add(track, origin_ns + i * NS_PER_MS, &stack, 1, false);
	}
	track_lose(track, origin_ns + (count + 1) * NS_PER_MS, 7);
	track_repeat(track, origin_ns + (count + 10) * NS_PER_MS, 3);
	track_end(track);

	g_autoptr(GString) tables = g_string_new(NULL);
	layout_text_record(tables, TAG_FACTS, "{\"period_ns\": 1000000}");
	assert_true(frames_save(frames, folder, tables, NULL));
	assert_true(history_save(history, folder, tables, NULL));
	history_free(history);
	frames_free(frames);

	struct collector *collector = collector_new();
	struct snapshot all = { folder, origin_ns, .to_ns = INT64_MAX };
	struct decode_job job = { .snapshots = (struct snapshot[]){ all, all },
				  .snapshot_count = snapshots,
				  .origin_ns = origin_ns,
				  .out = collector->emitter };
	g_autoptr(GError) error = NULL;
	sample_decode(&job, &error);
	assert_no_error(error);
	g_autofree char *path = g_build_filename(folder, LAYOUT_FILE, NULL);
	assert_int_equal(g_remove(path) | g_rmdir(folder), 0);
	return collector;
}

// Returns the number of the first sample.
static uint64_t check_samples(const struct collector *collector, uint64_t count)
{
	const struct event *events = (const void *)collector->events->data;
	uint64_t first = events[0].time_ns / NS_PER_MS;
	assert_int_equal(collector->events->len, count - first + 1 + 4);
	for (uint64_t i = first; i <= count; i++, events++) {
		const struct trace_stack *top = trace_stack(collector->trace, events->id);
		assert_int_equal(events->time_ns, i * NS_PER_MS);
		assert_string_equal(trace_function(collector->trace, top->function)->name,
				    i % 3 ? "[unknown]" : "[exec]");
		assert_int_equal(top->parent == NO_STACK, i % 3 != 0);
	}
	assert_int_equal(events[0].lost, 7);
	assert_int_equal(events[1].time_ns, (count + 8) * NS_PER_MS);
	assert_int_equal(events[1].flags, EVENT_OFF_CPU | EVENT_ESTIMATED);
	assert_int_equal(events[3].flags, EVENT_OFF_CPU);
	assert_int_equal(events[3].id, events[-1].id);
	assert_string_equal(trace_thread(collector->trace, events->thread)->name, "worker");
	return first;
}

static void samples_come_back_once(void **state)
{
	g_autoptr(collector_t) collector = record_and_decode(0, 20000, 2);
	assert_int_equal(check_samples(collector, 20000), 1);
}

static void ring_keeps_the_last(void **state)
{
	g_autoptr(collector_t) collector = record_and_decode(4096, 20000, 1);
	assert_in_range(check_samples(collector, 20000), 19400, 19800);
}

static void later_mappings_replace_earlier(void **state)
{
	struct sample_frames *frames = frames_new();
	struct sample_space *parent = space_new(frames, NULL, INT32_MAX, NULL);
	struct mapping file = { 0x1000, 0x5000, .inode = 1, .protection = PROT_EXEC,
				.path = "/gone" };
	space_map(parent, &file);
	struct sample_space *child = space_new(frames, NULL, INT32_MAX, parent);
	space_map(child, &(struct mapping){ 0x2000, 0x3000, .protection = PROT_EXEC, .path = "" });
	space_map(child, &(struct mapping){ 0x4800, 0x6000, .protection = PROT_EXEC, .path = "" });

	const struct location *in_file = space_find(parent, 0x2000);
	assert_int_equal(in_file->bias, 0x1000);
	assert_ptr_equal(space_find(child, 0x1fff), in_file);
	assert_ptr_equal(space_find(child, 0x3000), in_file);
	assert_ptr_equal(space_find(child, 0x47ff), in_file);
	assert_ptr_not_equal(space_find(child, 0x2fff), in_file);
	assert_ptr_equal(space_find(child, 0x4800), space_find(child, 0x2000));
	assert_null(space_find(child, 0x6000));
	space_free(parent);
	space_free(child);
	frames_free(frames);
}

static void parses_a_branch_record(void **state)
{
	// clang-format off
	uint64_t words[] = {
		3, PERF_CONTEXT_KERNEL, 0xffff1000, 0xffff2000,
		2, 0x500, 0x600, 0, 0x300, 0x400, 0,
		PERF_SAMPLE_REGS_ABI_64, 1, 2, 3, 4, 5, 6, 7, 0x7000, 0x610, 8, 9, 10, 11, 12, 13, 14, 15,
	};
	// clang-format on
	struct perf_sample sample;
	for (size_t size = 0; size <= sizeof(words); size += 8) {
		struct cursor body = cursor_over(guarded_copy(words, size), size, "a sample");
		assert_int_equal(perf_sample_parse(&body, PERF_SAMPLE_BRANCH_STACK, &sample),
				 size == sizeof(words));
	}
	assert_int_equal(sample.kernel_count, 2);
	assert_int_equal(sample.registers.value[DWARF_RSP], 0x7000);
	assert_int_equal(sample.user_count, 3);
	assert_memory_equal(sample.user, ((uint64_t[]){ 0x610, 0x501, 0x301 }), 24);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(samples_come_back_once),
		cmocka_unit_test(ring_keeps_the_last),
		cmocka_unit_test(later_mappings_replace_earlier),
		cmocka_unit_test(parses_a_branch_record),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
