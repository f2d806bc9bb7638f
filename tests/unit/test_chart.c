#include "support.h"

#include "analysis/function_stats.h"
#include "view/builder.h"
#include "view/drawing.h"
#include "view/playback.h"

enum {
	FUNCTIONS = 5,
	THREADS = 3,
};

// Random nesting, with calls of no length, calls that touch, and pauses of many seconds.
static void emit_calls(struct emitter *out, GRand *random, size_t count)
{
	static const uint8_t begin_flags[] = { EVENT_INFERRED, EVENT_ESTIMATED, EVENT_CONTINUED };
	for (uint32_t thread = 0; thread < THREADS; thread++) {
		struct event open[12];
		size_t depth = 0;
		uint64_t now = 0;
		for (size_t left = count; left || depth;) {
			bool begins = left && depth < G_N_ELEMENTS(open) &&
				      (!depth || g_rand_boolean(random));
			int pause = g_rand_int_range(random, 0, 1000);
			now += pause < 400 ? 0 : pause < 999 ? (uint64_t)pause : UINT64_C(5) << 30;
			uint8_t flags = pause % 7 < 3 ? begin_flags[pause % 7] : 0;
			if (begins) {
				uint32_t function = g_rand_int_range(random, 0, FUNCTIONS);
				open[depth] = (struct event){ now, thread, function, EVENT_BEGIN,
							      .flags = flags };
				emit(out, open[depth++]);
				left--;
				continue;
			}
			struct event begin = open[--depth];
			emit(out,
			     (struct event){ now, thread, begin.id, EVENT_END,
					     .flags = pause % 7 == 3 ? EVENT_UNFINISHED : flags });
		}
	}
}

static struct chart *chart_of(const struct event *events, size_t count, GError **error)
{
	g_autoptr(chart_t) chart = chart_new(trace_new());
	for (int i = 0; i < FUNCTIONS; i++)
		trace_add_function(chart->trace, &(struct trace_function){ "f", "", "", "", i });
	for (int i = 0; i < THREADS; i++)
		trace_add_thread(chart->trace, 1, 1 + i, "thread");
	trace_add_name(chart->trace, "name");
	trace_add_stack(chart->trace, trace_add_stack(chart->trace, NO_STACK, 0), 1);
	g_autoptr(builder_t) builder = builder_new(chart);
	if (!builder_sink(builder)->consume(builder_sink(builder), events, count, error))
		return NULL;
	builder_finish(builder);
	return g_steal_pointer(&chart);
}

static struct chart *random_chart(struct collector *source, GRand *random, size_t calls)
{
	emit_calls(source->emitter, random, calls);
	assert_true(emitter_flush(source->emitter, NULL));
	return chart_of((struct event *)source->events->data, source->events->len, NULL);
}

struct call {
	uint64_t start_ns, end_ns;
	uint32_t thread, depth, function, flags;
	uint64_t caller_start_ns;
};

static int compare_calls(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct call));
}

// Events as a sorted list of calls, which does not depend on the order of threads.
static GArray *calls_of(const GArray *events)
{
	GArray *calls = g_array_new(false, false, sizeof(struct call));
	const struct event *open[THREADS][16] = { 0 };
	uint32_t depths[THREADS] = { 0 };
	uint64_t times[THREADS] = { 0 };
	for (size_t i = 0; i < events->len; i++) {
		const struct event *event = &g_array_index(events, struct event, i);
		if (event->kind > EVENT_END)
			continue;
		uint32_t *depth = &depths[event->thread];
		assert_true(event->time_ns >= times[event->thread]);
		times[event->thread] = event->time_ns;
		if (event->kind == EVENT_BEGIN) {
			open[event->thread][(*depth)++] = event;
			continue;
		}
		const struct event *begin = open[event->thread][--*depth];
		assert_int_equal(begin->id, event->id);
		struct call call = { begin->time_ns,
				     event->time_ns,
				     event->thread,
				     *depth,
				     event->id,
				     begin->flags << 8 | event->flags,
				     *depth ? open[event->thread][*depth - 1]->time_ns : 0 };
		g_array_append_val(calls, call);
	}
	g_array_sort(calls, compare_calls);
	return calls;
}

static json_t *function_table(const struct chart *chart, const struct range *range, bool counted)
{
	g_autoptr(function_stats_t) stats = function_stats_new(chart->trace);
	struct playback playback = { chart, *range,
				     .counter = counted ? function_stats_counter(stats) : NULL };
	assert_true(playback_run_cut(&playback, function_stats_sink(stats), NULL));
	return function_stats_rows(stats);
}

static void test_playback_equals_the_range_filter(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autoptr(collector_t) source = collector_new();
	g_autoptr(chart_t) chart = random_chart(source, random, 3000);
	assert_int_equal(chart->call_count, THREADS * 3000);
	const struct event *events = (struct event *)source->events->data;
	for (int round = 0; round < 60; round++) {
		// Edges that fall on events are the hard ones.
		uint64_t a = events[g_rand_int_range(random, 0, source->events->len)].time_ns;
		uint64_t b = events[g_rand_int_range(random, 0, source->events->len)].time_ns;
		struct range range = { MIN(a, b), MAX(a, b), (bool[]){ true, round % 2, true },
				       THREADS, .min_duration_ns = 0 };
		if (!round)
			range = RANGE_ALL;
		g_autoptr(collector_t) wanted = collector_new();
		g_autoptr(collector_t) got = collector_new();
		g_autoptr(range_filter_t) filter = range_filter_new(&range, &wanted->sink);
		struct sink *sink = range_filter_sink(filter);
		assert_true(sink->consume(sink, events, source->events->len, NULL));
		assert_true(playback_run_cut(&(struct playback){ chart, .range = range },
					     &got->sink, NULL));
		g_autoptr(GArray) wanted_calls = calls_of(wanted->events);
		g_autoptr(GArray) got_calls = calls_of(got->events);
		assert_int_equal(got_calls->len, wanted_calls->len);
		assert_memory_equal(got_calls->data, wanted_calls->data,
				    got_calls->len * sizeof(struct call));
		g_autoptr(json_t) by_events = function_table(chart, &range, false);
		g_autoptr(json_t) by_counter = function_table(chart, &range, true);
		assert_true(json_equal(by_events, by_counter));
	}
}

static void check_drawing(const struct row *row, uint64_t from_ns, unsigned shift, uint32_t pixels)
{
	g_autoptr(easel_t) easel = easel_new(from_ns, shift, pixels);
	uint32_t count;
	const struct row_mark *mark = row_draw(row, easel, &count), *end = mark + count;
	assert_true(count <= MOST_MARKS(pixels));
	double pixel_ns = (double)(UINT64_C(1) << shift);
	uint64_t to_ns = from_ns + ((uint64_t)pixels << shift), longest_ns = 0;
	bool any = false;
	for (uint32_t i = 0; i < row->count; i++) {
		struct span span = row_span(row, i);
		uint64_t end_ns = span.end_ns;
		if (end_ns < from_ns || span.start_ns > to_ns)
			continue;
		any = true;
		longest_ns = MAX(longest_ns, end_ns - span.start_ns);
		// Every span lies in a mark: its own if it is wide, else one of under two pixels.
		float left = MAX(((double)span.start_ns - (double)from_ns) / pixel_ns, -1);
		float right = MIN(((double)end_ns - (double)from_ns) / pixel_ns, pixels + 1);
		bool wide = (end_ns - span.start_ns) >> shift;
		while (mark < end && mark->right < right)
			mark++;
		assert_true(mark < end && mark->left <= left);
		if (wide)
			assert_true(mark->busy == MARK_WHOLE && mark->tag == span.tag &&
				    mark->left == left);
		else if (mark->busy != MARK_WHOLE)
			assert_true(mark->right - mark->left <= 2);
	}
	uint32_t picked = row_pick(row, from_ns, to_ns);
	assert_int_equal(picked < row->count, any);
	if (any)
		assert_true((float)span_ns(row_span(row, picked)) == (float)longest_ns);
}

static void test_drawing_misses_nothing_at_any_zoom(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(2);
	g_autoptr(collector_t) source = collector_new();
	g_autoptr(chart_t) chart = random_chart(source, random, 20000);
	for (int round = 0; round < 1000; round++) {
		const struct row *row =
			chart_row(chart, g_rand_int_range(random, 0, chart->row_count)).row;
		uint64_t from_ns = row_span(row, g_rand_int_range(random, 0, row->count)).start_ns;
		check_drawing(row, from_ns + round % 3, round % 34,
			      g_rand_int_range(random, 1, 500));
	}
	uint64_t counts[7] = { 0 }, sum = 0;
	chart_activity(chart, counts, G_N_ELEMENTS(counts));
	for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
		sum += counts[i];
	assert_int_equal(sum, chart->call_count);
}

static void test_a_row_survives_growing_into_a_mapping(void **state)
{
	struct row row = { .kind = ROW_COUNTER };
	for (uint64_t i = 0; i < 100000; i++)
		row_append(&row, 2 * i, 2 * i + 1, value_tag(i == 777 ? 9 : -1));
	row_seal(&row);
	row_summarise(&row);
	assert_int_equal(row_pick(&row, 0, UINT64_MAX), 777);
	assert_int_equal(row_find(&row, 199999), 99999);
	assert_int_equal(row_find_start(&row, 199999), 100000);
	row_clear(&row);
}

static void test_sleep_hides_no_work(void **state)
{
	struct row row = { .kind = ROW_STATES };
	for (uint64_t ns = 0; ns < 1024; ns += 16) {
		row_append(&row, ns, ns + 4, STATE_RUNNING);
		row_append(&row, ns + 4, ns + 15, STATE_SLEEPING | 3 << STATE_CPU_SHIFT);
	}
	row_seal(&row);
	row_summarise(&row);
	g_autoptr(easel_t) easel = easel_new(0, 10, 1);
	uint32_t count;
	const struct row_mark *mark = row_draw(&row, easel, &count);
	assert_int_equal(count, 1);
	assert_int_equal(mark->tag, STATE_RUNNING);
	assert_true(mark->busy == 0.25F);
	row_clear(&row);
}

static void test_packing_keeps_fields_of_every_width(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(3);
	struct span spans[53 * PACK_SPANS + 5];
	struct row row = { .kind = ROW_CALLS };
	uint64_t now_ns = 0;
	for (size_t i = 0; i < G_N_ELEMENTS(spans); i++) {
		unsigned bits = i / PACK_SPANS;
		uint64_t most = (UINT64_C(1) << bits) - 1;
		spans[i].start_ns = now_ns += (uint64_t)(g_rand_double(random) * (double)most);
		spans[i].end_ns = now_ns += i % 3 ? 0 : most;
		spans[i].tag = g_rand_int(random) & most;
		row_append(&row, spans[i].start_ns, spans[i].end_ns, spans[i].tag);
	}
	row_seal(&row);
	struct row_reader reader = row_reader_from(&row, 0);
	for (size_t i = 0; i < G_N_ELEMENTS(spans); i++) {
		struct span span = row_reader_next(&reader);
		assert_int_equal(span.start_ns, spans[i].start_ns);
		assert_int_equal(span.end_ns, spans[i].end_ns);
		assert_int_equal(span.tag, spans[i].tag);
	}
	row_clear(&row);
}

static const struct track *track_of_kind(const struct chart *chart, enum row_kind kind)
{
	for (size_t i = 0; i < chart->tracks->len; i++)
		if (((struct track *)chart->tracks->pdata[i])->key.kind == kind)
			return chart->tracks->pdata[i];
	return NULL;
}

static void assert_span(const struct row *row, uint32_t index, uint64_t start_ns, uint64_t end_ns,
			uint32_t tag)
{
	assert_true(index < row->count);
	assert_int_equal(row_span(row, index).start_ns, start_ns);
	assert_int_equal(row_span(row, index).end_ns, end_ns);
	assert_int_equal(row_span(row, index).tag, tag);
}

static void test_other_events_get_rows_and_play_back_once(void **state)
{
	char text[] = "text";
	const struct event events[] = {
		{ 0, NO_THREAD, 0, EVENT_SWITCH, .cpu = 0 },
		{ 10, 1, 0, EVENT_WAKEUP, .cpu = 0 },
		{ 20, 2, 0, EVENT_WAKEUP, .cpu = 0 },
		{ 30, 0, 1, EVENT_SWITCH, .cpu = 0, .sched.state = STATE_SLEEPING },
		{ 40, 1, 2, EVENT_SWITCH, .cpu = 0, .sched.state = STATE_SLEEPING },
		{ 50, NO_THREAD, 0, EVENT_COUNTER, .cpu = NO_CPU, .value = 2 },
		{ 5, NO_THREAD, 0, EVENT_COUNTER, .cpu = NO_CPU, .value = 1 },
		{ 7, 0, 0, EVENT_INSTANT, .cpu = NO_CPU, .arg_count = 1,
		  .args = &(struct event_arg){ "key", text, 0 } },
		{ 0, 0, 1, EVENT_SAMPLE, .weight_ns = 10 },
		{ 11, 0, 0, EVENT_SAMPLE, .weight_ns = 10 },
		{ 60, 0, GAP_LOST_SAMPLES, EVENT_GAP, .cpu = NO_CPU, .duration_ns = 40 },
	};
	g_autoptr(chart_t) chart = chart_of(events, G_N_ELEMENTS(events), NULL);
	text[0] = 0;
	assert_int_equal(chart->end_ns, 100);
	assert_span(track_of_kind(chart, ROW_RUNNING)->rows, 1, 30, 40, 1);
	assert_span(track_of_kind(chart, ROW_QUEUE)->rows, 0, 10, 20, value_tag(1));
	assert_span(track_of_kind(chart, ROW_QUEUE)->rows, 1, 20, 30, value_tag(2));
	assert_span(track_of_kind(chart, ROW_COUNTER)->rows, 0, 5, 50, value_tag(1));
	assert_span(track_of_kind(chart, ROW_COUNTER)->rows, 1, 50, 100, value_tag(2));
	assert_span(track_of_kind(chart, ROW_GAPS)->rows, 0, 60, 100, GAP_LOST_SAMPLES);
	assert_span(track_of_kind(chart, ROW_SAMPLES)->rows, 0, 0, 21, 0);
	assert_span(track_of_kind(chart, ROW_SAMPLES)->rows + 1, 0, 0, 11, 1 | SPAN_WITH_CALLER);
	const GArray *instants = track_of_kind(chart, ROW_INSTANTS)->events;
	assert_string_equal(g_array_index(instants, struct event, 0).args->text, "text");

	g_autoptr(collector_t) got = collector_new();
	atomic_bool cancelled = false;
	struct playback playback = { chart, RANGE_ALL, .cancelled = &cancelled };
	assert_true(playback_run(&playback, &got->sink, NULL));
	assert_int_equal(got->events->len, G_N_ELEMENTS(events));
	cancelled = true;
	assert_false(playback_run(&playback, &got->sink, NULL));
	assert_int_equal(got->events->len, G_N_ELEMENTS(events));
}

static void test_disorder_is_straightened_and_excess_refused(void **state)
{
	const struct event events[] = {
		{ 1, 0, 0, .kind = EVENT_END },	 { 50, 0, 0, .kind = EVENT_BEGIN },
		{ 40, 0, 0, .kind = EVENT_END }, { 30, 0, 1, .kind = EVENT_BEGIN },
		{ 70, 0, 1, .kind = EVENT_END }, { CHART_MAX_NS, 0, 0, .kind = EVENT_BEGIN },
	};
	g_autoptr(chart_t) chart = chart_of(events, G_N_ELEMENTS(events) - 1, NULL);
	assert_span(chart_row(chart, 0).row, 0, 50, 50, 0);
	assert_span(chart_row(chart, 0).row, 1, 50, 70, 1);
	g_autoptr(GError) error = NULL;
	assert_null(chart_of(events, G_N_ELEMENTS(events), &error));
	assert_error_has(error, "104 days");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_playback_equals_the_range_filter),
		cmocka_unit_test(test_drawing_misses_nothing_at_any_zoom),
		cmocka_unit_test(test_a_row_survives_growing_into_a_mapping),
		cmocka_unit_test(test_sleep_hides_no_work),
		cmocka_unit_test(test_packing_keeps_fields_of_every_width),
		cmocka_unit_test(test_other_events_get_rows_and_play_back_once),
		cmocka_unit_test(test_disorder_is_straightened_and_excess_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
