#include "analysis/report.h"
#include "analysis/rows.h"
#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/reading.h"
#include "cli/report_tables.h"
#include "cli/sched_tables.h"
#include "cli/ui.h"

enum {
	DEFAULT_TOP = 25,
	DEFAULT_TREE_TOP = 60,
};

struct settings {
	struct range_choice range;
	const char *sort, *function, *other;
	int64_t top; // -1 if not given.
	int64_t antagonists;
	bool tree, json;
};

static const struct option_group own_options = {
	"Options",
	(const struct option_spec[]){
		{ "sort", .type = OPTION_TEXT, .offset = offsetof(struct settings, sort),
		  .value = "KEY",
		  .choices = (const char *const[]){ "self", "total", "calls", "p50", "p99", "p999",
						    "p99.9", "max", "name", NULL },
		  .help = "Order the functions by self (the default), total, calls, p50, p99, p99.9, max or name" },
		{ "top", .type = OPTION_NUMBER, .offset = offsetof(struct settings, top),
		  .value = "N", .help = "Show this many rows, or with 0 all (25; all in JSON)" },
		{ "tree", .type = OPTION_FLAG, .offset = offsetof(struct settings, tree),
		  .help = "Show call paths; with --function, those below it" },
		{ "function", .type = OPTION_TEXT, .offset = offsetof(struct settings, function),
		  .value = "NAME",
		  .help = "Show one function's histogram, callers, callees and slowest calls" },
		{ "antagonists", .type = OPTION_NUMBER,
		  .offset = offsetof(struct settings, antagonists), .value = "TID", .least = 1,
		  .help = "Show who had the CPU while this thread waited for it" },
		{ "diff", .type = OPTION_TEXT, .offset = offsetof(struct settings, other),
		  .value = "FILE", .help = "Show how each function changed from that trace" },
		{ 0 } }
};

static json_t *report_of(const char *path, const struct settings *settings, GError **error)
{
	g_autoptr(reading_t) reading = reading_open(path, &settings->range, false, error);
	if (!reading)
		return NULL;
	struct report_options options = { reading->range, settings->function, settings->tree,
					  settings->antagonists };
	g_autoptr(report_t) report = report_new(reading->trace, &options, error);
	if (!report)
		return NULL;
	input_set_counter(reading->input, report_counter(report));
	if (!reading_run(reading, report_sink(report), error))
		return NULL;
	reading_warn(reading);
	return report_finish(report, error);
}

static json_t *compared_rows(const json_t *report)
{
	const json_t *detail = json_object_get(report, "function");
	return detail ? json_object_get(detail, "matches") : json_object_get(report, "functions");
}

static bool add_diff(json_t *report, const struct settings *settings, GError **error)
{
	struct settings plain = { .range = settings->range, .function = settings->function };
	g_autoptr(json_t) other = report_of(settings->other, &plain, error);
	if (!other) {
		g_prefix_error(error, "--diff %s: ", settings->other);
		return false;
	}
	field_set_text(report, "other", settings->other);
	field_set_count(report, "other_duration_ns", field_count(other, "duration_ns"));
	json_object_set_new(report, "diff", rows_diff(compared_rows(report), compared_rows(other)));
	return true;
}

static void sort_rows(json_t *report, const char *order)
{
	if (g_str_equal(order, "p99.9"))
		order = "p999";
	bool by_name = g_str_equal(order, "name"), by_calls = g_str_equal(order, "calls");
	g_autofree char *key = g_strconcat(order, by_name || by_calls ? "" : "_ns", NULL);
	g_autofree char *change = g_strconcat(by_name ? "" : "change_", key, NULL);
	rows_sort(json_object_get(report, "functions"),
		  by_calls && !field_count(report, "calls") ? "samples" : key);
	rows_sort(json_object_get(report, "diff"), change);
}

static void keep_first(json_t *rows, size_t count)
{
	while (json_array_size(rows) > count)
		json_array_remove(rows, json_array_size(rows) - 1);
}

static void print_tables(const json_t *report, const struct settings *settings)
{
	size_t top = settings->top >= 0 ? settings->top :
		     settings->tree	? DEFAULT_TREE_TOP :
					  DEFAULT_TOP;
	bool of_calls = settings->other || settings->tree || settings->function;
	report_print_overview(report, stdout);
	if (settings->other)
		report_print_diff(report, top, stdout);
	if (settings->tree)
		report_print_tree(report, top, stdout);
	else if (settings->function && !settings->other)
		report_print_function(report, top, stdout);
	if (!of_calls && !settings->antagonists)
		report_print_functions(report, top, stdout);
	if (!of_calls || settings->antagonists)
		sched_tables_print(report, top, stdout);
}

static int run(char **words)
{
	struct settings settings = { .range = RANGE_CHOICE_ALL, .top = -1 };
	char **operands = command_parse(&report_command, words, &settings);
	g_autoptr(GError) error = NULL;
	g_autoptr(json_t) report = report_of(operands[0], &settings, &error);
	if (!report || (settings.other && !add_diff(report, &settings, &error)))
		return ui_fail(error);
	if (settings.sort)
		sort_rows(report, settings.sort);
	if (settings.json && settings.top > 0) {
		keep_first(json_object_get(report, "functions"), settings.top);
		keep_first(json_object_get(report, "diff"), settings.top);
	}
	if (settings.json)
		print_json(report);
	else
		print_tables(report, &settings);
	return 0;
}

const struct command report_command = {
	.name = "report",
	.usage = "[options] [FILE]",
	.summary = "show tables of functions and threads",
	.description =
		"Reads FILE (trace.fxt; - for standard input) and shows where the time went: calls, total and self time and the spread of durations for each function, and how long each thread ran, waited for a CPU and slept.\n\n"
		"FILE may be FXT from any producer, a SchedViz archive, a trace-cmd .dat, perf.data or the text of perf script, each also gzipped or zstd-compressed.",
	.examples = "rearview report --sort p99 --top 10\n"
		    "rearview report --function handle_request\n"
		    "rearview report --tree --thread 'worker*' --from 1.5s --to 2s\n"
		    "rearview report --diff trace.fxt.old",
	.options =
		(const struct option_use[]){ { &own_options, 0 },
					     { &json_options, offsetof(struct settings, json) },
					     { &range_options, offsetof(struct settings, range) },
					     { 0 } },
	.most_operands = 1,
	.run = run,
};
