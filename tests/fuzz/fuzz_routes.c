// What follows the token in a URL, against a small trace with every kind of row.
#include "fuzz.h"

#include "view/builder.h"
#include "view/listener.h"
#include "view/routes.h"

static struct chart *make_chart(void)
{
	struct chart *chart = chart_new(trace_new());
	struct trace *trace = chart->trace;
	trace_add_function(trace, &(struct trace_function){ "outer", "", "", "a.c", 1 });
	trace_add_function(trace, &(struct trace_function){ "inner\xff", "", "", "", 0 });
	trace_add_thread(trace, 1, 1, "one");
	trace_add_thread(trace, 1, 2, "two");
	trace_add_name(trace, "name");
	trace_add_stack(trace, NO_STACK, 0);
	json_object_set_new(
		trace_notes(trace), "hits",
		json_pack("[{ss si si}]", "function", "outer", "tid", 1, "time_ns", 100));
	g_autoptr(builder_t) builder = builder_new(chart);
	g_autoptr(emitter_t) out = emitter_new(trace, builder_sink(builder));
	for (uint64_t at = 0; at < 10000; at += 100) {
		const struct event events[] = {
			{ at, 0, 0, .kind = EVENT_BEGIN },
			{ at, 0, 1, .kind = EVENT_BEGIN },
			{ at + at % 7, 0, 1, .kind = EVENT_END },
			{ at + 50, 0, 0, .kind = EVENT_END },
			{ at, 1, 0, EVENT_SAMPLE, .weight_ns = 40 },
			{ at + 60, 1, GAP_LOST_SAMPLES, EVENT_GAP, .cpu = NO_CPU,
			  .duration_ns = 9 },
			{ at, 1, 0, EVENT_SWITCH, .sched.state = STATE_SLEEPING },
			{ at + 20, 1, 0, .kind = EVENT_WAKEUP },
			{ at + 30, 0, 1, EVENT_SWITCH, .sched.state = STATE_RUNNABLE },
			{ at, 0, 0, EVENT_INSTANT, .cpu = NO_CPU },
			{ at, NO_THREAD, 0, EVENT_COUNTER, .value = 1.5 },
		};
		for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
			emit(out, events[i]);
	}
	emitter_flush(out, NULL);
	builder_finish(builder);
	return chart;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct view_site site = { .title = "trace" };
	if (!site.chart)
		site.chart = make_chart();
	g_autofree char *path = g_strndup(size ? (const char *)data : "", size);
	listener_accepts_host(-1, "::", g_strchomp(path));
	char *query = strchr(path, '?');
	if (query)
		*query++ = 0;
	struct view_request request;
	request_init(&request, &site, path, query);
	g_bytes_unref(route_answer(route_find(path), &request).body);
	request_clear(&request);
	return 0;
}
