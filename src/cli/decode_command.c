#include "cli/command.h"
#include "cli/hardware_options.h"
#include "cli/reading.h"
#include "cli/recorder.h"
#include "cli/result.h"
#include "cli/ui.h"
#include "record/filter.h"
#include "record/replay.h"
#include "symbols/module.h"

struct settings {
	const char *directory, *executable;
	char **perf_maps;
	struct module_search search;
	struct result_options result;
	struct hardware_options hardware;
};

#define FIELD(name) offsetof(struct settings, name)

static const struct option_group input_group = {
	"What to decode",
	(const struct option_spec[]){
		{ "working-directory", 0, OPTION_TEXT, FIELD(directory), "DIR",
		  .help = "A raw recording of rearview or of magic-trace, in place of FILE" },
		{ 0 },
	},
};

static const struct option_group symbol_group = {
	"Symbols",
	(const struct option_spec[]){
		{ "executable", 0, OPTION_TEXT, FIELD(executable), "FILE",
		  .help = "The program that was recorded, if it has moved" },
		{ "perf-map-file", 0, OPTION_LIST, FIELD(perf_maps), "FILE",
		  .help = "Names for generated code, as in /tmp/perf-PID.map. May repeat" },
		{ "symfs", 0, OPTION_TEXT, FIELD(search.symfs), "DIR",
		  .help = "A folder that stands for the root of the machine that recorded" },
		{ 0 },
	},
};

// A path need not be UTF-8.
static void set_path(json_t *extra, const char *name, const char *path)
{
	if (path)
		json_object_set_new(extra, name, json_string_nocheck(path));
}

static json_t *extra_options(const struct settings *settings, GError **error)
{
	json_t *extra = hardware_options_json(&settings->hardware, error);
	g_autofree char *maps = settings->perf_maps ? g_strjoinv(",", settings->perf_maps) : NULL;
	set_path(extra, "executable", settings->executable);
	set_path(extra, "perf-map-file", maps);
	return extra;
}

static bool produce_replay(void *replay, struct trace *trace, struct sink *sink, GError **error)
{
	return replay_run(replay, trace, sink, error);
}

static bool decode_ours(const char *path, const struct settings *settings, const json_t *extra,
			struct result *result, GError **error)
{
	result->counts_progress = true;
	g_auto(workdir_t) workdir = { 0 };
	g_autoptr(json_t) manifest = workdir_load(&workdir, path, error);
	// A moved program is sought by its build id in the folder that now holds it.
	g_autoptr(GStrvBuilder) folders = g_strv_builder_new();
	for (char **folder = settings->search.debug_dirs; folder && *folder; folder++)
		g_strv_builder_add(folders, *folder);
	g_autofree char *home =
		settings->executable ? g_path_get_dirname(settings->executable) : NULL;
	if (home)
		g_strv_builder_add(folders, home);
	g_auto(GStrv) debug_dirs = g_strv_builder_end(folders);
	struct module_search search = { debug_dirs, settings->search.symfs };
	struct replay replay = { &workdir, manifest, &search, .extra = extra };
	return manifest && filter_run(settings->result.filter, FILTER_MISS_FAILS, produce_replay,
				      &replay, result->trace, &result->sink, error);
}

static bool produce_input(void *input, struct trace *trace, struct sink *sink, GError **error)
{
	return input_read(input, trace, sink, error);
}

static bool decode_other(const char *path, const struct settings *settings, const json_t *extra,
			 struct result *result, GError **error)
{
	struct progress_bar bar = progress_bar("Decoding");
	struct input_options options = { extra, &settings->search, settings->result.filter,
					 &bar.progress };
	g_autoptr(input_t) input = input_open(path, &options, error);
	return input && filter_run(settings->result.filter, FILTER_MISS_FAILS, produce_input, input,
				   result->trace, &result->sink, error);
}

static int run(char **words)
{
	struct settings settings = { .result = result_defaults };
	const char *file = command_parse(&decode_command, words, &settings)[0];
	if (file && settings.directory)
		return ui_usage("give either FILE or --working-directory, not both");
	const char *path = file ? file : settings.directory;
	if (!path)
		return ui_usage(
			"name what to decode: a file such as perf.data, or --working-directory DIR");

	g_autoptr(GError) error = NULL;
	if (settings.executable && !g_file_test(settings.executable, G_FILE_TEST_IS_REGULAR))
		ui_warn("--executable: there is no file %s", settings.executable);
	g_autoptr(json_t) extra = extra_options(&settings, &error);
	g_autoptr(result_t) result = extra ? result_open(&settings.result, &error) : NULL;
	if (!result)
		return ui_fail(error);
	bool done = (workdir_is_ours(path) ? decode_ours : decode_other)(path, &settings, extra,
									 result, &error) &&
		    result_finish(result, &error) && result_serve(result, &error);
	return done ? 0 : ui_fail(error);
}

const struct command decode_command = {
	.name = "decode",
	.usage = "[options] [FILE]",
	.summary = "turn a raw recording into a trace",
	.description =
		"Writes a trace from a working directory of rearview or magic-trace, or from any file that rearview reads, such as perf.data or the text of perf script. It needs no privilege, and the program need not be running.",
	.examples = "rearview decode --working-directory raw -o trace.fxt.zst\n"
		    "rearview decode perf.data --symfs sysroot\n",
	.options = (const struct option_use[]){ { &input_group, 0 },
						{ &result_options, FIELD(result) },
						{ &symbol_group, 0 },
						{ &search_options, FIELD(search) },
						{ &kernel_options, FIELD(hardware) },
						{ 0 } },
	.most_operands = 1,
	.run = run,
};
