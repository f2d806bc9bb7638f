#include <unistd.h>

#include "cli/command.h"
#include "cli/recorder.h"
#include "cli/ui.h"
#include "formats/call_log.h"
#include "symbols/module.h"

struct settings {
	struct recording_options recording;
	struct module_search search;
	struct pid_list pids;
	struct call_log_options log;
	const char *output;
};

#define FIELD(name) offsetof(struct settings, name)

static const struct option_group log_options = {
	"The log",
	(const struct option_spec[]){
		{ "output", 'o', OPTION_TEXT, FIELD(output), "FILE",
		  .help = "Where to write it (stderr); - is stdout" },
		{ "repeats", 0, OPTION_FLAG, FIELD(log.repeats),
		  .help = "Print back-to-back calls of one function too" },
		{ "returns", 0, OPTION_FLAG, FIELD(log.returns),
		  .help = "Print returns too, with the time taken" },
		{ "depth", 0, OPTION_NUMBER, FIELD(log.depth), "N", .least = 1,
		  .help = "Print only the outermost N levels" },
		{ "duration", 0, OPTION_DURATION, FIELD(recording.duration_ns), "TIME",
		  .help = "Stop logging after this long" },
		{ 0 },
	},
};

static struct outfile *open_log(const char *path, GError **error)
{
	if (!path)
		return outfile_over(STDERR_FILENO, "standard error", COMPRESSION_NONE, error);
	return outfile_open(path, compression_of_path(path), error);
}

static int write_log(struct settings *settings)
{
	struct recording_options *options = &settings->recording;
	g_autoptr(json_t) extra =
		json_pack("{sb sb}", "in-order", true, "begins-only", !settings->log.returns);
	options->sources.extra = extra;
	options->sources.search = &settings->search;

	g_autoptr(GError) error = NULL;
	g_autoptr(outfile_t) file = open_log(settings->output, &error);
	if (!file)
		return recorder_fail(options, error);
	int status;
	struct recording *recording =
		recorder_start(options, options->program ? STEPS_NONE : STEPS_ALL, &status);
	if (!recording)
		return status;
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(call_log_t) log = call_log_new(trace, file, &settings->log);
	if (outfile_publish(file, &error) &&
	    recording_decode(recording, trace, call_log_sink(log), &error) &&
	    call_log_flush(log, &error) && outfile_commit(file, &error))
		ui_trace_warnings(trace);
	return recorder_end(recording, options, error_is(error, ERROR_UNHEARD) ? NULL : error);
}

static int run(char **words)
{
	struct settings settings = {
		.recording = { .source = "calls",
			       .no_fallback = true,
			       .no_sched = true,
			       .full_execution = true,
			       .live = true,
			       .duration_ns = DURATION_NOT_GIVEN },
	};
	char **program = command_parse(&log_command, words, &settings);
	g_autoptr(GError) error = NULL;
	if (!recorder_choose(&settings.recording, program, &settings.pids, "a call", &error))
		return ui_fail(error);
	return write_log(&settings);
}

const struct command log_command = {
	.name = "log",
	.usage = "[options] [--] PROGRAM [ARG...] | --pid PID",
	.summary = "print every call as it happens",
	.description =
		"Prints a line for each call of each thread, in time order: the thread, nanoseconds since the start, bytes of stack in use, and the name, indented by its nesting.\n\n"
		"Nothing is lost: the program waits for a slow reader. When the reader leaves, the program goes on untraced.",
	.examples = "rearview log ./program input.txt\n"
		    "rearview log --returns --skip @libc -o - ./program | less\n"
		    "rearview log --only 'http_*' --duration 1s --pid 1234",
	.options =
		(const struct option_use[]){
			{ &pid_options, FIELD(pids) },
			{ &selection_options, FIELD(recording.sources) },
			{ &thread_options, FIELD(recording.sources) },
			{ &log_options, 0 },
			{ &search_options, FIELD(search) },
			{ 0 },
		},
	.takes_program = true,
	.run = run,
};
