#include "analysis/excerpt.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/reading.h"
#include "cli/standard_output.h"
#include "cli/ui.h"
#include "formats/output.h"

struct settings {
	struct range_choice range;
	const char *output, *format;
	uint64_t min_duration_ns;
};

static const struct option_group own_options = {
	"Options",
	(const struct option_spec[]){
		{ "output", 'o', OPTION_TEXT, offsetof(struct settings, output), "FILE",
		  .help = "Where to write. The suffix picks the format; - is stdout" },
		{ "format", .type = OPTION_TEXT, .offset = offsetof(struct settings, format),
		  .value = "FORMAT",
		  .help = "fxt, json, pprof, folded, svg, flat or schedviz, whatever the suffix" },
		{ "min-duration", .type = OPTION_DURATION,
		  .offset = offsetof(struct settings, min_duration_ns), .value = "TIME",
		  .help = "Leave out shorter calls; their time stays with their caller" },
		{ 0 } }
};

struct counter {
	struct sink sink;
	struct sink *next;
	uint64_t events, calls;
};

static bool count_events(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct counter *counter = (struct counter *)sink;
	counter->events += count;
	for (size_t i = 0; i < count; i++)
		counter->calls += events[i].kind == EVENT_BEGIN;
	return counter->next->consume(counter->next, events, count, error);
}

static void print_summary(const struct settings *settings, const struct writer_type *type,
			  const struct counter *counter, uint64_t thinned)
{
	if (!settings->format && !writer_type_of_path(settings->output) &&
	    g_file_test(settings->output, G_FILE_TEST_IS_REGULAR))
		ui_notice(
			"the suffix of %s names no format, so it holds FXT; --format picks another",
			settings->output);
	if (!counter->events)
		ui_warn("nothing in the trace is left to export");
	if (thinned)
		ui_notice("kept %s calls, and left out %s shorter than %s",
			  count_text(counter->calls).text, count_text(thinned).text,
			  duration_text(settings->min_duration_ns).text);
	else if (settings->min_duration_ns && !counter->calls)
		ui_notice("--min-duration thins calls only, and there are none");
	bool for_perfetto = g_str_equal(type->name, "fxt") || g_str_equal(type->name, "json");
	if (for_perfetto && counter->calls > MOST_CALLS_FOR_PERFETTO)
		ui_notice(
			"%s calls are too many for Perfetto, which slows down beyond %s; thin them with --min-duration, --from, --to or --thread, or use `rearview view`",
			count_text(counter->calls).text, count_text(MOST_CALLS_FOR_PERFETTO).text);
}

static bool export_trace(const char *path, const struct settings *settings, GError **error)
{
	// These two outlive the output.
	g_autoptr(reading_t) reading = NULL;
	g_autoptr(excerpt_t) excerpt = NULL;
	g_autoptr(output_t) output = output_open(settings->output, settings->format, error);
	if (!output)
		return false;
	reading = reading_open(path, &settings->range, false, error);
	if (!reading)
		return false;
	reading->range.min_duration_ns = settings->min_duration_ns;
	excerpt = excerpt_new(reading->trace, &reading->range);
	struct counter counter = { { count_events },
				   .next = output_start(output, excerpt_trace(excerpt)) };
	g_autoptr(GError) failure = NULL;
	if (reading_run(reading, excerpt_sink(excerpt, &counter.sink), &failure) &&
	    excerpt_finish(excerpt, &failure))
		output_finish(output, &failure);
	if (stdout_reader_has_left(settings->output, failure))
		return true;
	if (failure) {
		g_propagate_error(error, g_steal_pointer(&failure));
		return false;
	}
	reading_warn(reading);
	print_summary(settings, output_type(output), &counter, excerpt_thinned(excerpt));
	return true;
}

static int run(char **words)
{
	struct settings settings = { .range = RANGE_CHOICE_ALL };
	char **operands = command_parse(&export_command, words, &settings);
	if (!settings.output && !settings.format)
		return ui_usage("say where to write, as in -o trace.json or -o flame.svg");
	if (!settings.output)
		settings.output = "-";
	g_autoptr(GError) error = NULL;
	return export_trace(operands[0], &settings, &error) ? 0 : ui_fail(error);
}

const struct command export_command = {
	.name = "export",
	.usage = "[options] [FILE] -o OUT",
	.summary = "write a trace, or a part of it, in another tool's format",
	.description =
		"Reads FILE (trace.fxt; - for standard input), which may be anything that `report` reads. The suffix of OUT picks the format: .fxt for Perfetto, .json for Chrome's trace events, .pprof or .pb.gz for pprof, .folded for folded stacks, .svg for a flame graph, .flat for one line a function, and .tar.gz for SchedViz. A further .gz or .zst compresses it.\n\n"
		"An existing OUT becomes OUT.old, once the new one is complete.",
	.examples = "rearview export -o flame.svg\n"
		    "rearview export --min-duration 1us -o thin.fxt.gz\n"
		    "rearview export --format folded --thread worker | grep malloc",
	.options =
		(const struct option_use[]){ { &own_options, 0 },
					     { &range_options, offsetof(struct settings, range) },
					     { 0 } },
	.most_operands = 1,
	.run = run,
};
