// A command line, a word to a line, and the values that are parsed only later.
#include "fuzz.h"

#include "analysis/range_choice.h"
#include "cli/command.h"
#include "perf/perf_invocation.h"
#include "sample/settings.h"

static void parse_line(char **words)
{
	const struct command *command = command_find(words[0], NULL);
	uint64_t settings[512] = { 0 }; // More than any command has.
	struct parsed_line line;
	if (command)
		options_parse(command, words + 1, settings, &line, NULL);
	options_forget();
}

static void parse_for_sources(const char *name, const char *value)
{
	g_autoptr(json_t) extra = json_pack("{so}", name, text_json(value));
	struct source_options options = { .extra = extra };
	struct sample_settings settings;
	sample_settings_read(&options, &settings, NULL);
	g_auto(perf_invocation_t) invocation = { 0 };
	perf_invocation_init(&invocation, "perf", perf_version_parse(value),
			     &(struct pt_pmu){ strlen(value) % 2 }, &options, NULL);
}

static void parse_threads(char *value)
{
	g_autoptr(trace_t) trace = trace_new();
	trace_add_thread(trace, 1, 1, "main");
	trace_add_thread(trace, 1, 2, "worker\xff");
	struct range_choice choice = { .to_ns = UINT64_MAX, .threads = (char *[]){ value, NULL } };
	struct range range = { 0 };
	range_choice_resolve(&choice, trace, &range, NULL);
	g_free((void *)range.threads);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const late[] = { "--timer-resolution", "--callgraph-mode", "--events",
					    NULL };
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_auto(GStrv) words = g_strsplit(text, "\n", -1);
	if (!words[0])
		return 0;
	parse_line(words);
	for (char **word = words; word[1]; word++) {
		if (g_strv_contains(late, word[0]))
			parse_for_sources(word[0] + 2, word[1]);
		else if (g_str_equal(word[0], "--thread"))
			parse_threads(word[1]);
	}
	return 0;
}
