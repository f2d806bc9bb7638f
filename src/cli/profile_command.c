#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/profile_table.h"
#include "cli/recorder.h"
#include "cli/standard_output.h"
#include "cli/ui.h"
#include "formats/output.h"
#include "sample/settings.h"
#include "symbols/lines.h"

struct settings {
	struct recording_options recording;
	struct module_search search;
	struct pid_list pids;
	char **letter_p; // Periods or pids: only the end of the line tells which.
	uint64_t period_ns;
	const char *output, *format, *sampler, *callgraph_mode;
	int64_t top;
	bool wall, with_inlined, without_inlined, without_kernel;
};

// Only a plain number, so not `nan`, `inf` or hexadecimal.
static bool parse_number(const char *text, double *number)
{
	char *end;
	*number = g_ascii_strtod(text, &end);
	return end > text && !*end && !text[strspn(text, "0123456789.eE+-")];
}

static bool store_period(double ns, const char *text, uint64_t *period_ns, GError **error)
{
	if (!(ns >= (double)LEAST_PERIOD_NS - 0.5 && ns <= 3600.0 * NS_PER_S))
		return fail_with(error, ERROR_USAGE,
				 "'%s' is out of range: the period must be from %s to one hour",
				 text, duration_text(LEAST_PERIOD_NS).text);
	*period_ns = (uint64_t)(ns + 0.5); // NOLINT(bugprone-incorrect-roundings): it is positive.
	return true;
}

static bool parse_period(const char *text, void *period_ns, GError **error)
{
	double seconds;
	uint64_t ns;
	if (parse_number(text, &seconds))
		return store_period(seconds * NS_PER_S, text, period_ns, error);
	if (duration_parse(text, &ns, NULL))
		return store_period((double)ns, text, period_ns, error);
	return fail_with(
		error, ERROR_USAGE,
		"'%s' is not a period; write seconds, as in 0.001, or a duration, as in 500us",
		text);
}

static bool parse_frequency(const char *text, void *period_ns, GError **error)
{
	double rate;
	if (!parse_number(text, &rate) || rate <= 0)
		return fail_with(
			error, ERROR_USAGE,
			"'%s' is not a frequency; write the samples to take in a second, as in 1000",
			text);
	return store_period(NS_PER_S / rate, text, period_ns, error);
}

#define FIELD(name) offsetof(struct settings, name)

static const struct option_group subject_options = {
	"What to record",
	(const struct option_spec[]){
		{ "pid", 0, OPTION_PIDS, FIELD(pids), "PID[,PID...]",
		  .help = "Sample these running processes, until Ctrl-C or --duration" },
		{ NULL, 'p', OPTION_LIST, FIELD(letter_p), "SECONDS|PID",
		  .help = "--period if a PROGRAM follows, and --pid if not" },
		{ "duration", 0, OPTION_DURATION, FIELD(recording.duration_ns), "TIME",
		  .help = "Stop sampling after this long" },
		{ "quiet-program", 0, OPTION_FLAG, FIELD(recording.quiet_program),
		  .help = "Discard what the program prints" },
		{ 0 },
	},
};

static const struct option_group sampling_options = {
	"Sampling",
	(const struct option_spec[]){
		{ "period", 0, OPTION_CUSTOM, FIELD(period_ns), "SECONDS",
		  .help = "The time between samples (0.001); a duration such as 500us works too",
		  .parse = parse_period },
		{ "frequency", 'F', OPTION_CUSTOM, FIELD(period_ns), "HZ",
		  .help = "The same, as samples in a second", .parse = parse_frequency },
		{ "wall", 0, OPTION_FLAG, FIELD(wall), .help = "Count time off the CPU too" },
		{ "sampler", 0, OPTION_TEXT, FIELD(sampler), "perf|ptrace",
		  .help = "How to take samples. By default perf events, or ptrace where they are forbidden",
		  .choices = (const char *const[]){ "perf", "ptrace", NULL } },
		{ "callgraph-mode", 0, OPTION_TEXT, FIELD(callgraph_mode), "MODE",
		  .help = "How to find callers: dwarf (unwind data; the default), fp (frame pointers) or lbr (the processor's branch record)" },
		{ "no-kernel", 0, OPTION_FLAG, FIELD(without_kernel),
		  .help = "Leave out kernel frames: their time goes to the code that entered the kernel" },
		{ 0 },
	},
};

static const struct option_group output_options = {
	"The profile",
	(const struct option_spec[]){
		{ "output", 'o', OPTION_TEXT, FIELD(output), "FILE",
		  .help = "Where to write it (stdout). The suffix picks the format: .folded, .svg, .pprof, .fxt; any other gives flat lines" },
		{ "format", 0, OPTION_TEXT, FIELD(format), "NAME",
		  .help = "The format, whatever the suffix: table, flat, or one of those of export" },
		{ "top", 0, OPTION_NUMBER, FIELD(top), "N",
		  .help = "The rows of the table (30); 0 shows all" },
		{ "inline", 0, OPTION_FLAG, FIELD(with_inlined),
		  .help = "Count inlined functions by themselves in the table and the flat lines, as the other formats do" },
		{ "no-inline", 0, OPTION_FLAG, FIELD(without_inlined),
		  .help = "Read no DWARF in any format: no inlined functions, files or lines" },
		{ 0 },
	},
};

static bool settle_subject(struct settings *settings, char **program, GError **error)
{
	for (char **value = settings->letter_p; value && *value; value++) {
		if (*program ? !parse_period(*value, &settings->period_ns, error) :
			       !pid_list_add(&settings->pids, *value, error)) {
			g_prefix_error(error, *program ? "-p: " : "-p with no PROGRAM: ");
			return false;
		}
	}
	return recorder_choose(&settings->recording, program, &settings->pids, "a sample", error);
}

static const char *choose_format(const struct settings *settings)
{
	if (settings->format)
		return settings->format;
	if (stdout_is_named(settings->output))
		return isatty(STDOUT_FILENO) ? "table" : "flat";
	const struct writer_type *type = writer_type_of_path(settings->output);
	return type ? type->name : "flat";
}

static json_t *sampling_json(const struct settings *settings, const char *format)
{
	// Lists of functions are by the symbol, as perf's are.
	bool is_list = strcmp(format, "table") == 0 || strcmp(format, "flat") == 0;
	bool inlines = !settings->without_inlined && (settings->with_inlined || !is_list);
	return json_pack("{s:I, s:b, s:s*, s:o*, s:b, s:b}", "period-ns",
			 (json_int_t)settings->period_ns, "wall", settings->wall, "sampler",
			 settings->sampler, "callgraph-mode",
			 settings->callgraph_mode ? text_json(settings->callgraph_mode) : NULL,
			 "kernel-if-allowed", !settings->without_kernel, "no-inline", !inlines);
}

static bool show_table(struct recording *recording, struct trace *trace, size_t rows,
		       GError **error)
{
	g_autoptr(function_stats_t) stats = function_stats_new(trace);
	if (!recording_decode(recording, trace, function_stats_sink(stats), error))
		return false;
	profile_table_print(stats, trace, rows);
	return true;
}

static void print_summary(const struct trace *trace, const char *path)
{
	ui_trace_warnings(trace);
	size_t i;
	json_t *line;
	json_array_foreach(json_object_get(trace_notes(trace), "summary"), i, line)
		ui_line("%s", json_string_value(line));
	if (!stdout_is_named(path))
		ui_line("The profile is in %s.", path);
}

static int profile(struct settings *settings)
{
	struct recording_options *options = &settings->recording;
	const char *format = choose_format(settings);
	bool is_table = strcmp(format, "table") == 0;
	options->stdout_to_stderr = stdout_is_named(settings->output);
	if (is_table && !options->stdout_to_stderr)
		return ui_usage(
			"the table goes to stdout; leave out -o, or choose another --format");
	g_autoptr(json_t) extra = sampling_json(settings, format);
	options->sources.extra = extra;
	options->sources.search = &settings->search;

	g_autoptr(GError) error = NULL;
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(output_t) output =
		is_table ? NULL : output_open(settings->output, format, &error);
	if (error)
		return recorder_fail(options, error);
	int status;
	struct recording *recording =
		recorder_start(options, options->program ? STEPS_NONE : STEPS_ENDS, &status);
	if (!recording)
		return status;
	if (json_is_false(json_object_get(extra, "no-inline")))
		module_prepare_libc(&settings->search);
	if (is_table ? show_table(recording, trace, settings->top, &error) :
		       recording_decode(recording, trace, output_start(output, trace), &error) &&
			       output_finish(output, &error))
		print_summary(trace, settings->output);
	bool reader_left = stdout_reader_has_left(settings->output, error);
	return recorder_end(recording, options, reader_left ? NULL : error);
}

static int run(char **words)
{
	struct settings settings = {
		.recording = { .source = "sample",
			       .no_sched = true,
			       .full_execution = true,
			       .duration_ns = DURATION_NOT_GIVEN },
		.period_ns = NS_PER_MS,
		.output = "-",
		.top = 30,
	};
	char **program = command_parse(&profile_command, words, &settings);
	g_autoptr(GError) error = NULL;
	return settle_subject(&settings, program, &error) ? profile(&settings) : ui_fail(error);
}

const struct command profile_command = {
	.name = "profile",
	.usage = "[options] [--] PROGRAM [ARG...] | --pid PID",
	.summary = "sample where the time goes",
	.description =
		"Samples the stacks of every thread and child of a program, which needs no frame pointers, and changes none of its code.\n\n"
		"A terminal gets a table. A pipe gets a line for each function: its count of samples, a tab and its name, the largest first. While the profile goes to stdout, the program's stdout goes to stderr.",
	.examples = "rearview profile ./program input.txt\n"
		    "rearview profile -o flame.svg -- make -j8\n"
		    "rearview profile --wall --duration 10s --pid 1234",
	.options =
		(const struct option_use[]){
			{ &subject_options, 0 },
			{ &thread_options, FIELD(recording.sources) },
			{ &sampling_options, 0 },
			{ &output_options, 0 },
			{ &search_options, FIELD(search) },
			{ 0 },
		},
	.takes_program = true,
	.run = run,
};
