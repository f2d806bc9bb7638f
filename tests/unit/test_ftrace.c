#include "support.h"

#include <kbuffer.h>

#include "sched/capture.h"
#include "sched/held_bytes.h"
#include "sched/topology.h"
#include "trace/json_fields.h"

enum {
	PAGE = 4096
};

static const struct page_layout wide = { PAGE, 0, 8, 8, 16 }, narrow = { PAGE, 0, 8, 4, 12 };

static GBytes *load(const char *name)
{
	g_autofree char *path = shared_data(name);
	char *data;
	size_t size;
	assert_true(g_file_get_contents(path, &data, &size, NULL));
	return g_bytes_new_take(data, size);
}

// Returns how many records there are.
static size_t compare_with_kbuffer(const char *name, const struct page_layout *layout)
{
	g_autoptr(GBytes) bytes = load(name);
	struct kbuffer *oracle =
		kbuffer_alloc(layout->commit_size == 8 ? KBUFFER_LSIZE_8 : KBUFFER_LSIZE_4,
			      KBUFFER_ENDIAN_LITTLE);
	size_t count = 0, size = 0;
	for (size_t at = 0; at < g_bytes_get_size(bytes); at += PAGE) {
		const uint8_t *data =
			guarded_copy((const char *)g_bytes_get_data(bytes, NULL) + at, PAGE);
		struct ftrace_page page = ftrace_page_open(layout, data, PAGE);
		kbuffer_load_subbuffer(oracle, (void *)data);
		assert_int_equal(page.lost, MAX(kbuffer_missed_events(oracle), 0));
		unsigned long long time;
		for (void *record = kbuffer_read_event(oracle, &time); record;
		     record = kbuffer_next_event(oracle, &time), count++) {
			assert_ptr_equal(ftrace_page_next(&page, &size), record);
			assert_int_equal(size, kbuffer_event_size(oracle));
			assert_int_equal(page.time, time);
		}
		assert_null(ftrace_page_next(&page, &size));
		assert_false(page.records.overrun);
	}
	kbuffer_free(oracle);
	return count;
}

static void pages_read_as_kbuffer_reads_them(void **state)
{
	assert_int_equal(compare_with_kbuffer("schedviz/cpu0", &wide), 1366);
	assert_int_equal(compare_with_kbuffer("schedviz/cpu0-32", &narrow), 63);
	assert_int_equal(compare_with_kbuffer("perfetto/pages/full_page_ext4/traces/cpu0", &wide),
			 92);
	assert_int_equal(
		compare_with_kbuffer("perfetto/pages/really_long_event/traces/cpu0", &wide), 2);
	assert_int_equal(compare_with_kbuffer("perfetto/pages/sched_page/traces/cpu0", &wide), 7);
}

#define HEADER(type, delta) ((uint32_t)(delta) << PAGE_TYPE_BITS | (type))

static void every_kind_of_record_moves_the_time(void **state)
{
	const uint32_t words[] = { 1000,
				   0,
				   13 * 4,
				   0,
				   HEADER(PAGE_PADDING, 7),
				   8,
				   0,
				   HEADER(1, 1),
				   0xa,
				   HEADER(PAGE_TIME_EXTEND, 2),
				   3,
				   HEADER(1, 0),
				   0xb,
				   HEADER(PAGE_TIME_STAMP, 5),
				   1,
				   HEADER(1, 1),
				   0xc };
	struct ftrace_page page =
		ftrace_page_open(&wide, guarded_copy(words, sizeof(words)), sizeof(words));
	size_t size;
	assert_int_equal(*ftrace_page_next(&page, &size), 0xa);
	assert_int_equal(page.time, 1008);
	assert_int_equal(*ftrace_page_next(&page, &size), 0xb);
	assert_int_equal(page.time, 1010 + (3 << PAGE_DELTA_BITS));
	assert_int_equal(*ftrace_page_next(&page, &size), 0xc);
	assert_int_equal(page.time, 6 + (1 << PAGE_DELTA_BITS));
	assert_null(ftrace_page_next(&page, &size));
}

static void lengths_that_lie_stay_inside_the_page(void **state)
{
	const uint32_t lies[][2] = { { HEADER(0, 0), 0 },
				     { HEADER(0, 0), UINT32_MAX },
				     { HEADER(28, 0), 0 },
				     { HEADER(PAGE_PADDING, 1), 0 },
				     { HEADER(PAGE_PADDING, 1), 4000 } };
	for (size_t i = 0; i < G_N_ELEMENTS(lies); i++) {
		const uint32_t words[] = { 0, 0, 8, 0, lies[i][0], lies[i][1] };
		struct ftrace_page page =
			ftrace_page_open(&wide, guarded_copy(words, sizeof(words)), sizeof(words));
		size_t size;
		assert_null(ftrace_page_next(&page, &size));
		assert_true(page.records.overrun);
	}
}

static void formats_of_five_kernels_give_their_layouts(void **state)
{
	const struct {
		const char *device;
		uint32_t commit_size, id, state_offset, state_size, preempted, dead;
	} kernels[] = {
		{ "android_hammerhead_MRA59G_3.4.0", 4, 70, 36, 4, 512, 64 },
		{ "android_flounder_lte_LRX16F_3.10.40", 8, 68, 32, 8, 1024, 64 },
		{ "android_seed_N2F62_3.10.49", 8, 68, 32, 4, 1024, 64 },
		{ "android_walleye_OPM5.171019.017.A1_4.4.88", 8, 47, 32, 8, 2048, 64 },
		{ "android_raven_AOSP.MASTER_5.10.43", 8, 103, 32, 8, 256, 16 },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(kernels); i++) {
		g_autofree char *folder = g_strconcat("perfetto/formats/", kernels[i].device, NULL);
		g_autofree char *header_name = g_strconcat(folder, "/header_page", NULL);
		g_autofree char *format_name =
			g_strconcat(folder, "/sched/sched_switch/format", NULL);
		g_autoptr(GBytes) header = load(header_name);
		g_autoptr(GBytes) format = load(format_name);
		struct page_layout page;
		assert_true(page_layout_parse(&page, g_bytes_get_data(header, NULL),
					      g_bytes_get_size(header), NULL));
		assert_int_equal(page.commit_size, kernels[i].commit_size);
		assert_int_equal(page.size, PAGE);
		struct format_set set = { 0 };
		assert_true(format_set_add(&set, g_bytes_get_data(format, NULL),
					   g_bytes_get_size(format), NULL));
		const struct record_layout *layout = &set.by_id[kernels[i].id]->layout;
		assert_int_equal(layout->state.offset, kernels[i].state_offset);
		assert_int_equal(layout->state.size, kernels[i].state_size);
		assert_int_equal(record_layout_state(layout, kernels[i].preempted), STATE_RUNNABLE);
		assert_int_equal(record_layout_state(layout, 1), STATE_SLEEPING);
		assert_int_equal(record_layout_state(layout, 2), STATE_UNINTERRUPTIBLE);
		assert_int_equal(record_layout_state(layout, 8), STATE_STOPPED);
		assert_int_equal(record_layout_state(layout, kernels[i].dead), STATE_DEAD);
		format_set_clear(&set);
	}
}

// With a byte-order mark, CRLF, a name kept elsewhere, and no field where it usually is.
static const char odd_format[] =
	"\xef\xbb\xbfname: sched_migrate_task\r\nID: 9\r\nformat:\r\n\r\n"
	"\tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;\r\n"
	"\tfield:unsigned short common_type;\toffset:4;\tsize:2;\tsigned:0;\r\n"
	"\tfield:signed char prio;\toffset:6;\tsize:1;\tsigned:1;\r\n"
	"\tfield:unsigned long long vendor[2];\toffset:0;\tsize:16;\tsigned:0;\r\n"
	"\tfield:short dest_cpu;\toffset:8;\tsize:2;\tsigned:1;\r\n"
	"\tfield:short orig_cpu;\toffset:10;\tsize:2;\tsigned:1;\r\n"
	"\tfield:pid_t pid;\toffset:12;\tsize:4;\tsigned:1;\r\n"
	"\tfield:__data_loc char[] comm;\toffset:16;\tsize:4;\tsigned:0;\r\n";

// A page with one such event at each of two times. The stream splits it in two.
static void add_page(struct capture *capture, uint32_t cpu, uint32_t time, uint32_t flags)
{
	const uint32_t record[] = { 0,	9 | 0xff << 16, 3 | cpu << 16,
				    77, 4 << 16 | 20,	'a' | 'b' << 8 };
	g_autofree uint32_t *words = g_malloc0(capture->layout.size);
	words[0] = time;
	words[2] = 2 * (sizeof(record) + 4) | flags;
	for (size_t i = 0; i < 2; i++) {
		words[4 + i * 7] = HEADER(6, i * 10);
		memcpy(&words[5 + i * 7], record, sizeof(record));
	}
	words[18] = 5;
	struct capture_cpu *entry = capture_cpu(capture, cpu);
	entry->pages = entry->pages ?: held_bytes_new();
	struct held_total total = { 0 };
	assert_true(held_bytes_add(entry->pages, words, 40, &total, NULL));
	assert_true(
		held_bytes_add(entry->pages, words + 10, capture->layout.size - 40, &total, NULL));
}

static char *describe(const struct collector *collector)
{
	GString *text = g_string_new(NULL);
	for (size_t i = 0; i < collector->events->len; i++) {
		struct event event = g_array_index(collector->events, struct event, i);
		if (event.kind == EVENT_GAP)
			g_string_append_printf(text, "[%d+%d cpu%d lost %d] ", (int)event.time_ns,
					       (int)event.duration_ns, event.cpu, event.lost);
		else
			g_string_append_printf(text, "%d ", (int)event.time_ns);
	}
	return g_strchomp(g_string_free(text, false));
}

static void cpus_are_merged_with_their_losses_in_place(void **state)
{
	g_autoptr(capture_t) capture = capture_new();
	capture->layout = wide;
	capture->layout.size = 65536;
	assert_true(format_set_add(&capture->formats, odd_format, strlen(odd_format), NULL));
	add_page(capture, 0, 1000, 0);
	add_page(capture, 0, 1100, UINT32_C(3) << 30);
	add_page(capture, 2, 1005, 0);
	add_page(capture, 2, 1050, 0);
	capture_add_loss(capture, 2, (struct capture_loss){ 1040, 7 });
	capture_add_loss(capture, 2, (struct capture_loss){ 1190, 8 });
	capture->start = 1000;
	capture->end = 1200;

	g_autoptr(collector_t) collector = collector_new();
	assert_true(capture_decode(capture, collector->emitter, NULL));
	assert_true(emitter_flush(collector->emitter, NULL));
	g_autofree char *text = describe(collector);
	assert_string_equal(
		text,
		"0 5 10 [10+90 cpu0 lost 5] 15 [15+35 cpu2 lost 7] 50 60 [60+140 cpu2 lost 8] 100 110");
	struct event event = g_array_index(collector->events, struct event, 1);
	assert_int_equal(event.cpu, 3);
	assert_int_equal(event.sched.other_cpu, 2);
	assert_int_equal(event.sched.priority, -1);
	assert_int_equal(trace_thread(collector->trace, event.thread)->tid, 77);
	assert_string_equal(trace_thread(collector->trace, event.thread)->name, "ab");
}

static void a_scheduler_format_needs_its_fields(void **state)
{
	struct format_set set = { 0 };
	g_autoptr(GError) error = NULL;
	assert_false(format_set_add(&set, odd_format,
				    strstr(odd_format, "\tfield:pid_t") - odd_format, &error));
	assert_error_has(error, "sched_migrate_task has no field pid");
}

static void siblings_number_the_threads_of_a_core(void **state)
{
	g_autoptr(json_t) topology = json_array();
	topology_add_file(topology, 1, 9, "thread_siblings_list", "0-1,8-9\n");
	topology_add_file(topology, 1, 9, "physical_package_id", "-1\n");
	topology_add_file(topology, 0, 2, "core_id", "5\n");
	assert_int_equal(field_count(json_array_get(topology, 0), "core"), 5);
	assert_int_equal(field_count(json_array_get(topology, 1), "thread"), 3);
	assert_int_equal(field_count(json_array_get(topology, 1), "package"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pages_read_as_kbuffer_reads_them),
		cmocka_unit_test(every_kind_of_record_moves_the_time),
		cmocka_unit_test(lengths_that_lie_stay_inside_the_page),
		cmocka_unit_test(formats_of_five_kernels_give_their_layouts),
		cmocka_unit_test(cpus_are_merged_with_their_losses_in_place),
		cmocka_unit_test(a_scheduler_format_needs_its_fields),
		cmocka_unit_test(siblings_number_the_threads_of_a_core),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
