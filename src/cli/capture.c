#include "cli/capture.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/hardware_options.h"
#include "cli/picker.h"
#include "cli/recorder.h"
#include "cli/result.h"
#include "cli/standard_output.h"
#include "cli/ui.h"
#include "record/filter.h"
#include "record/program.h"
#include "record/triggers.h"

#define ATTACH_BUDGET 0.05

struct settings {
	struct pid_list pids;
	struct recording_options recording;
	struct trigger_options triggers;
	struct result_options result;
	struct hardware_options hardware;
	struct module_search search;
	bool multi_thread;
};

static bool parse_budget(const char *text, void *field, GError **error)
{
	char *end;
	double percent = g_ascii_strtod(text, &end);
	end += strspn(end, " ");
	bool none = g_ascii_strcasecmp(text, "none") == 0;
	*(double *)field = none ? 0 : percent / 100;
	return none || (percent > 0 && isfinite(percent) && !end[*end == '%']) ||
	       fail_with(error, ERROR_USAGE,
			 "'%s' is neither a percentage above 0, as in 5%%, nor none", text);
}

#define FIELD(name) offsetof(struct settings, name)

static const struct option_group target_group = {
	"What to record",
	(const struct option_spec[]){
		{ "source", 0, OPTION_TEXT, FIELD(recording.source),
		  .choices = (const char *const[]){ "calls", "pt", "sample", NULL },
		  .help = "Patch every function (the default), use Intel PT, or sample stacks" },
		{ "no-sched", 0, OPTION_FLAG, FIELD(recording.no_sched),
		  .help = "Leave out thread states" },
		{ "multi-thread", 0, OPTION_FLAG, FIELD(multi_thread),
		  .help = "Record all threads, which is the default" },
		{ 0 },
	},
};

static const struct option_group trigger_group = {
	"When to take a snapshot",
	(const struct option_spec[]){
		{ "trigger", 0, OPTION_LIST, FIELD(triggers.specs), "SPEC",
		  .help = "NAME for a call, 'NAME>2ms' for a slow or stuck one, 'BEGIN..END>2ms' for a slow interval, addr:HEX, line:FILE:LINE, signal:SIGPIPE, '.' for the marks of rearview.h, '?' to pick. May repeat" },
		{ "slower-than", 0, OPTION_DURATION, FIELD(triggers.slower_than_ns), "TIME",
		  .help = "The same as >TIME in the trigger, with nothing to quote" },
		{ "key", 0, OPTION_TEXT, FIELD(triggers.key), "argN",
		  .help = "Pair the ends of an interval by this argument, across threads; arg1 is the first" },
		{ "multi-snapshot", 0, OPTION_FLAG, FIELD(triggers.multi_snapshot),
		  .help = "At every hit, not only the first" },
		{ "max-snapshots", 0, OPTION_NUMBER, FIELD(triggers.max_snapshots), "N", .least = 1,
		  .most = 100000, .help = "The same, ending after N hits (100)" },
		{ "slowest", 0, OPTION_NUMBER, FIELD(triggers.slowest), "N", .least = 1,
		  .most = 10000,
		  .help = "Keep the N slowest calls of the trigger, until the recording ends" },
		{ "duration", 0, OPTION_DURATION, FIELD(recording.duration_ns), "TIME",
		  .help = "Stop after this long. For attach, 0 takes every thread's stack and patches nothing" },
		{ 0 },
	},
};

static const struct option_group cost_group = {
	"How much to keep",
	(const struct option_spec[]){
		{ "full-execution", 0, OPTION_FLAG, FIELD(recording.full_execution),
		  .help = "Every call, not only the last moments. The program waits if it must" },
		{ "snapshot-size", 0, OPTION_SIZE, FIELD(recording.sources.ring_bytes), "SIZE",
		  .help = "History for each thread (16M)" },
		{ "max-memory", 0, OPTION_SIZE, FIELD(recording.sources.max_memory), "SIZE",
		  .help = "History for all threads (1G, or what the cgroup can spare)" },
		{ "budget", 0, OPTION_CUSTOM, FIELD(recording.sources.budget), "PERCENT|none",
		  .parse = parse_budget,
		  .help = "Drop hot, short functions until the slow-down is within this (5% for attach, none for run)" },
		{ "working-directory", 0, OPTION_TEXT, FIELD(recording.working_directory), "DIR",
		  .help = "Keep the raw recording there, for decode" },
		{ 0 },
	},
};

#define SHARED_OPTIONS                                                                    \
	{ &target_group, 0 }, { &selection_options, FIELD(recording.sources) },           \
		{ &thread_options, FIELD(recording.sources) }, { &trigger_group, 0 },     \
		{ &cost_group, 0 }, { &result_options, FIELD(result) },                   \
		{ &search_options, FIELD(search) }, { &kernel_options, FIELD(hardware) }, \
	{                                                                                 \
		&hardware_options, FIELD(hardware)                                        \
	}

const struct option_use run_options[] = { SHARED_OPTIONS, { 0 } };
const struct option_use attach_options[] = { { &pid_options, FIELD(pids) }, SHARED_OPTIONS, { 0 } };

// Turns what was typed into the options of a recording, as far as that takes no question.
static bool settle(struct settings *settings, GError **error)
{
	struct recording_options *options = &settings->recording;
	struct source_options *sources = &options->sources;
	options->source = hardware_options_source(&settings->hardware, options->source, error);
	if (!options->source)
		return false;
	sources->search = &settings->search;
	sources->stacks_only = options->duration_ns == 0;
	if (options->duration_ns == DURATION_NOT_GIVEN)
		options->duration_ns = 0;
	if (sources->budget < 0)
		sources->budget = options->program || options->full_execution ? 0 : ATTACH_BUDGET;
	options->live = options->program;
	options->stdout_to_stderr = stdout_is_named(settings->result.output);
	if (sources->stacks_only && options->program)
		return fail_with(
			error, ERROR_USAGE,
			"--duration 0 takes the stacks of a running process; use it with attach");
	if (sources->stacks_only && (settings->triggers.specs || options->full_execution))
		return fail_with(
			error, ERROR_USAGE,
			"--duration 0 records nothing over time, so it takes no --trigger or --full-execution");
	if (sources->main_thread && settings->multi_thread)
		return fail_with(error, ERROR_USAGE,
				 "give only one of --main-thread and --multi-thread");
	g_autoptr(selection_t) selection = selection_new(sources->only, sources->skip, error);
	return selection;
}

static struct triggers *pick_triggers(const struct settings *settings, GError **error)
{
	g_autoptr(GPtrArray) specs = g_ptr_array_new_with_free_func(g_free);
	for (char **spec = settings->triggers.specs; spec && *spec; spec++) {
		char *picked = pick_in_spec(*spec, &settings->recording, error);
		if (!picked)
			return NULL;
		g_ptr_array_add(specs, picked);
	}
	g_ptr_array_add(specs, NULL);
	struct trigger_options options = settings->triggers;
	options.specs = (char **)specs->pdata;
	return triggers_new(&options, error);
}

static char *pick_filter(const struct settings *settings, GError **error)
{
	g_auto(GStrv) names = filter_names(settings->result.filter, error);
	g_autofree char *start = names ? pick_in_spec(names[0], &settings->recording, error) : NULL;
	g_autofree char *stop = start ? pick_in_spec(names[1], &settings->recording, error) : NULL;
	if (!stop)
		return NULL;
	g_autofree char *first = g_shell_quote(start), *second = g_shell_quote(stop);
	return g_strdup_printf("(%s %s)", first, second);
}

// To a shell, an unquoted NAME>2ms means to write to a file named 2ms.
static void warn_of_slips(const struct settings *settings)
{
	g_autofree char *path = g_file_read_link("/proc/self/fd/1", NULL);
	const char *name = path && strrchr(path, '/') ? strrchr(path, '/') + 1 : "";
	uint64_t ns;
	if (settings->triggers.specs && g_str_has_suffix(name, "s") &&
	    duration_parse(name, &ns, NULL))
		ui_warn("the shell took >%s for a redirection; quote the trigger, or use --slower-than %s",
			name, name);
	if (g_strcmp0(settings->triggers.key, "arg0") == 0)
		ui_warn("arguments count from arg1, so arg0 is taken to mean that, the first");
}

static int capture(struct settings *settings, struct result *result)
{
	const struct recording_options *options = &settings->recording;
	int status;
	struct recording *recording = recorder_start(options, STEPS_ALL, &status);
	if (!recording)
		return status;
	// A bar would get in the way of a program that is still printing.
	result->counts_progress = !(options->program && options->full_execution);
	g_autoptr(GError) error = NULL;
	bool written = recording_decode(recording, result->trace, &result->sink, &error) &&
		       result_finish(result, &error);
	bool missed = written && options->triggers->count &&
		      !json_array_size(json_object_get(trace_notes(result->trace), "hits"));
	if (missed)
		ui_warn("the trigger never fired, so the trace shows the end of the recording");
	status = recorder_end(recording, options, error);
	if (written && !result_serve(result, &error))
		return recorder_fail(options, error);
	return missed && !options->program && !status ? EXIT_NEVER_FIRED : status;
}

int capture_main(const struct command *command, char **words)
{
	struct settings settings = {
		.recording = { .duration_ns = DURATION_NOT_GIVEN, .sources.budget = -1 },
		.triggers.slower_than_ns = NO_DURATION,
		.result = result_defaults,
	};
	char **operands = command_parse(command, words, &settings);
	struct recording_options *options = &settings.recording;
	if (command->takes_program && !operands[0])
		return ui_usage("name a program, as in: rearview run ./program");
	options->program = command->takes_program ? operands : NULL;
	g_autoptr(GError) error = NULL;
	if (!options->program && operands[0] && !pid_list_add(&settings.pids, operands[0], &error))
		return ui_fail(error);
	g_autoptr(json_t) extra = hardware_options_json(&settings.hardware, &error);
	options->sources.extra = extra;
	g_autoptr(result_t) result =
		extra && settle(&settings, &error) ? result_open(&settings.result, &error) : NULL;
	if (!result)
		return recorder_fail(options, error);

	int picked_pid;
	if (!options->program && !settings.pids.count) {
		if (!pick_process(&picked_pid, &error))
			return ui_fail(error);
		settings.pids = (struct pid_list){ &picked_pid, 1 };
	}
	options->pids = settings.pids.pids;
	options->pid_count = settings.pids.count;
	g_autoptr(triggers_t) triggers = pick_triggers(&settings, &error);
	g_autofree char *filter =
		triggers && settings.result.filter ? pick_filter(&settings, &error) : NULL;
	if (!triggers || error)
		return recorder_fail(options, error);
	options->triggers = triggers;
	options->deck = result_deck(result);
	options->filter = filter;
	warn_of_slips(&settings);
	return capture(&settings, result);
}
