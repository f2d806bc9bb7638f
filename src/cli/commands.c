#include "cli/command.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/ui.h"

// Commands that are not named here come last.
static size_t rank(const struct command *command)
{
	static const char *const order[] = { "run",   "attach", "log",	     "profile",
					     "sched", "decode", "report",    "explain",
					     "view",  "export", "functions", "doctor" };
	size_t i = 0;
	while (i < G_N_ELEMENTS(order) && strcmp(order[i], command->name) != 0)
		i++;
	return i;
}

static int compare_ranks(const void *a, const void *b)
{
	return (int)rank(*(const struct command *const *)a) -
	       (int)rank(*(const struct command *const *)b);
}

const struct command *const *command_list(void)
{
	static const struct command *commands[] = {
#define ENTRY(name) &(name),
#include "commands.inc"
#undef ENTRY
		NULL
	};
	qsort(commands, G_N_ELEMENTS(commands) - 1, sizeof(*commands), compare_ranks);
	return commands;
}

const struct command *command_find(const char *name, GError **error)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	g_autoptr(GString) candidates = g_string_new(NULL);
	const struct command *found = NULL;
	size_t count = 0;
	for (const struct command *const *command = command_list(); *command; command++) {
		if (strcmp((*command)->name, name) == 0)
			return *command;
		g_ptr_array_add(names, (char *)(*command)->name);
		if (*name && g_str_has_prefix((*command)->name, name)) {
			found = *command;
			g_string_append_printf(candidates, "%s%s", count++ ? ", " : "",
					       found->name);
		}
	}
	if (count == 1)
		return found;
	g_ptr_array_add(names, NULL);
	g_autofree char *near = text_suggest(name, (const char *const *)names->pdata, 2);
	if (count)
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "'%s' could mean any of %s", name,
			    candidates->str);
	else if (g_str_equal(name, "record") || g_str_equal(name, "trace"))
		g_set_error(
			error, REARVIEW_ERROR, ERROR_USAGE,
			"unknown command '%s'; `run` records a new program, and `attach` one that runs",
			name);
	else if (near && !strchr(name, '/'))
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "unknown command '%s'; did you mean %s?", name, near);
	else
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "unknown command '%s'; to record a program: rearview run %s", name,
			    name);
	return NULL;
}

char **command_parse(const struct command *command, char **words, void *settings)
{
	g_autoptr(GError) error = NULL;
	struct parsed_line line;
	if (!options_parse(command, words, settings, &line, &error))
		exit(ui_usage("%s", error->message));
	if (line.help) {
		command_print_help(command);
		exit(EXIT_SUCCESS);
	}
	ui_set_quiet(line.quiet);
	if (line.dropped_dashes)
		ui_notice("the '--' after %s is left out; to pass it on, put another before %s",
			  line.operands[0], line.operands[0]);
	if (line.stray_option)
		ui_warn("%s went to %s; rearview's own options come before the program",
			line.stray_option, line.operands[0]);
	return line.operands;
}
