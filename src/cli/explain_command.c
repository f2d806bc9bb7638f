#include <string.h>

#include "cli/command.h"
#include "cli/explanation.h"
#include "cli/json_output.h"
#include "cli/ui.h"

enum {
	MOST_RANK = 1000
};

struct settings {
	struct range_choice range;
	const char *function;
	int64_t rank;
	bool json;
};

static const struct option_group own_options = {
	"Options",
	(const struct option_spec[]){
		{ "function", .type = OPTION_TEXT, .offset = offsetof(struct settings, function),
		  .value = "NAME", .help = "Explain the slowest call of this function" },
		{ "rank", .type = OPTION_NUMBER, .offset = offsetof(struct settings, rank),
		  .value = "N", .least = 1, .most = MOST_RANK,
		  .help = "Take the Nth slowest or most unusual instead of the first" },
		{ 0 } }
};

static void print_text(const json_t *explanation)
{
	g_autofree char *text = explanation_text(explanation);
	int headline = strcspn(text, "\n");
	ui_print(stdout, UI_BOLD, "%.*s", headline, text);
	ui_print(stdout, UI_PLAIN, "%s", text + headline);
}

static int run(char **words)
{
	struct settings settings = { .range = RANGE_CHOICE_ALL, .rank = 1 };
	char **operands = command_parse(&explain_command, words, &settings);
	g_autoptr(GError) error = NULL;
	g_autoptr(reading_t) reading = reading_open(operands[0], &settings.range, true, &error);
	if (!reading)
		return ui_fail(error);
	struct explain_options options = { .function = settings.function, .rank = settings.rank };
	g_autoptr(json_t) explanation = explain_reading(reading, &options, &error);
	reading_warn(reading);
	if (!explanation)
		return ui_fail(error);
	if (settings.json)
		print_json(explanation);
	else
		print_text(explanation);
	return 0;
}

const struct command explain_command = {
	.name = "explain",
	.usage = "[options] [FILE]",
	.summary = "say why the slowest call was slow",
	.description =
		"Reads FILE (trace.fxt; - for standard input) and picks a call: the slowest of --function, else the slowest that fired a trigger, else the most unusual. It compares that call with typical ones, and ranks the extra time by call path. Time off the CPU is followed to the thread that caused it.\n\n"
		"After a crash, or if the call never returned, it also shows each thread's stack and last calls.",
	.examples = "rearview explain\n"
		    "rearview explain --function handle_request --rank 2\n"
		    "rearview explain --snapshot 3 --json",
	.options =
		(const struct option_use[]){ { &own_options, 0 },
					     { &json_options, offsetof(struct settings, json) },
					     { &range_options, offsetof(struct settings, range) },
					     { 0 } },
	.most_operands = 1,
	.run = run,
};
