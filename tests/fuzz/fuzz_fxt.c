// Any bytes as a trace, through every analysis, writer and index that takes what is read.
#include "fuzz.h"

#include "analysis/explain.h"
#include "analysis/report.h"
#include "formats/input.h"
#include "formats/output.h"
#include "view/builder.h"
#include "view/routes.h"

struct file_feed {
	struct event_feed feed;
	struct input *input;
	struct trace *trace;
};

static bool feed_file(struct event_feed *feed, const struct range *range, struct sink *sink,
		      GError **error)
{
	struct file_feed *file = (struct file_feed *)feed;
	return input_read(file->input, file->trace, sink, error);
}

static void run_report(struct input *input, struct trace *trace, struct report_options options)
{
	g_autoptr(report_t) report = report_new(trace, &options, NULL);
	input_set_counter(input, report_counter(report));
	if (input_read(input, trace, report_sink(report), NULL))
		json_decref(report_finish(report, NULL));
	input_set_counter(input, NULL);
}

static void run_explain(struct input *input, struct trace *trace, const char *function)
{
	struct file_feed feed = { { feed_file }, input, trace };
	struct explain_options options = { RANGE_ALL, .function = function };
	g_autoptr(json_t) explanation = explain(trace, &feed.feed, &options, NULL);
	if (explanation)
		g_free(explanation_text(explanation));
}

static void run_export(struct input *input, struct trace *trace, const char *format)
{
	g_autoptr(output_t) output = output_open("/dev/null", format, NULL);
	if (input_read(input, trace, output_start(output, trace), NULL))
		output_finish(output, NULL);
}

static void run_view(struct input *input)
{
	static const char *const asked[][2] = {
		{ "api/trace" },
		{ "api/marks", "rows=0,1,2&from=0&shift=6&pixels=64" },
		{ "api/call", "row=0&index=0" },
		{ "api/search", "text=f&go=slowest&time=0" },
		{ "api/flame", "from=50" },
		{ "api/threads" },
		{ "trace.fxt" },
	};
	g_autoptr(chart_t) chart = chart_new(trace_new());
	g_autoptr(builder_t) builder = builder_new(chart);
	if (!input_read(input, chart->trace, builder_sink(builder), NULL))
		return;
	builder_finish(builder);
	struct view_site site = { chart, .title = "trace" };
	for (size_t i = 0; i < G_N_ELEMENTS(asked); i++) {
		struct view_request request;
		request_init(&request, &site, asked[i][0], asked[i][1]);
		g_bytes_unref(route_answer(route_find(asked[i][0]), &request).body);
		request_clear(&request);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const formats[] = { "fxt", "json", "pprof",	 "folded",
					       "svg", "flat", "schedviz" };
	g_autoptr(input_t) input = input_open(fuzz_file(data, size), NULL, NULL);
	g_autoptr(trace_t) trace = trace_new();
	if (!input || !g_str_equal(input_reader(input)->name, "FXT") ||
	    !input_read(input, trace, fuzz_sink(trace), NULL))
		return 0;
	struct report_options whole = { .range = RANGE_ALL };
	struct report_options part = { { .from_ns = 50, .to_ns = 900, .min_duration_ns = 9 },
				       "f1",
				       .tree = true };
	// One consumer for each input keeps the runs quick.
	size_t choice = 0;
	for (size_t i = 0; i < size; i++)
		choice += data[i];
	size_t consumer = choice % 4, variant = choice / 4;
	if (consumer == 0)
		run_report(input, trace, variant % 2 ? whole : part);
	else if (consumer == 1)
		run_explain(input, trace, variant % 2 ? NULL : "f1");
	else if (consumer == 2)
		run_export(input, trace, formats[variant % G_N_ELEMENTS(formats)]);
	else
		run_view(input);
	return 0;
}
