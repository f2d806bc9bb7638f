#include <string.h>

#include "cli/command.h"
#include "cli/ui.h"

enum {
	HELP_WIDTH = 80,
	HELP_COLUMN = 28,
};

// Prints words from `column` on, with later lines indented as far. Newlines stay.
static void print_wrapped(const char *text, size_t column)
{
	size_t at = column;
	while (*text) {
		size_t length = strcspn(text, " \n");
		if (at > column && at + 1 + length > HELP_WIDTH) {
			printf("\n%*s", (int)column, "");
			at = column;
		}
		at += printf("%s%.*s", at > column ? " " : "", (int)length, text);
		text += length;
		if (*text && *text++ == '\n') {
			printf("\n%*s", (int)column, "");
			at = column;
		}
	}
	putchar('\n');
}

char *option_form(const struct option_spec *spec)
{
	GString *form = g_string_new(NULL);
	if (spec->letter)
		g_string_append_printf(form, "-%c%s", spec->letter, spec->name ? ", " : "");
	if (spec->name)
		g_string_append_printf(form, "--%s", spec->name);
	g_autofree char *choices = spec->choices ? g_strjoinv("|", (char **)spec->choices) : NULL;
	if (spec->value || choices)
		g_string_append_printf(form, " %s", spec->value ? spec->value : choices);
	return g_string_free(form, false);
}

static void print_option(const struct option_spec *spec)
{
	g_autofree char *form = option_form(spec);
	if (strlen(form) + 4 > HELP_COLUMN)
		printf("  %s\n%*s", form, HELP_COLUMN, "");
	else
		printf("  %-*s", HELP_COLUMN - 2, form);
	print_wrapped(spec->help, HELP_COLUMN);
}

static void print_group(const struct option_group *group, const struct option_group *previous)
{
	if (!previous || strcmp(previous->title, group->title) != 0)
		ui_print(stdout, UI_BOLD, "\n%s:\n", group->title);
	for (const struct option_spec *spec = group->options; !option_is_end(spec); spec++)
		if (spec->help)
			print_option(spec);
}

void command_print_help(const struct command *command)
{
	ui_print(stdout, UI_BOLD, "Usage:");
	printf(" rearview %s %s\n\n", command->name, command->usage);
	print_wrapped(command->description ? command->description : command->summary, 0);
	const struct option_group *previous = NULL;
	for (const struct option_use *use = command->options; use && use->group; use++) {
		print_group(use->group, previous);
		previous = use->group;
	}
	print_group(&common_options, previous);
	if (!command->examples)
		return;
	ui_print(stdout, UI_BOLD, "\nExamples:\n");
	g_auto(GStrv) lines = g_strsplit(command->examples, "\n", -1);
	for (char **line = lines; *line; line++)
		if (**line)
			printf("  %s\n", *line);
}

void command_print_list(void)
{
	puts("rearview shows what a program was doing just before something happened, and why\n"
	     "it was slow. The program needs no rebuild.\n");
	ui_print(stdout, UI_BOLD, "Usage:");
	puts(" rearview COMMAND [options]");
	ui_print(stdout, UI_BOLD, "\nCommands:\n");
	for (const struct command *const *command = command_list(); *command; command++)
		printf("  %-11s%s\n", (*command)->name, (*command)->summary);
	ui_print(stdout, UI_BOLD, "\nTo begin:\n");
	puts("  rearview run ./program\n"
	     "  rearview attach --pid 1234 --trigger 'handle_request>2ms'\n"
	     "  rearview view\n\n"
	     "'rearview COMMAND --help' describes a command; --version gives the version.");
}
