// A subcommand. src/cli/NAME_command.c defines one as NAME_command:
//
//	struct settings { bool json; };
//	static const struct option_group own = { "Options", (const struct option_spec[]){
//		{ "json", .type = OPTION_FLAG, .offset = offsetof(struct settings, json),
//		  .help = "Print JSON" }, { 0 } } };
//
//	static int run(char **words)
//	{
//		struct settings settings = { 0 };
//		char **operands = command_parse(&NAME_command, words, &settings);
//		...
//		return work(&settings, operands, &error) ? 0 : ui_fail(error);
//	}
#pragma once

#include "cli/options.h"

struct command {
	const char *name;
	const char *usage; // What follows the name: "[options] [FILE]".
	const char *summary; // One line, in lower case, for the list of commands.
	const char *description; // Paragraphs apart by "\n\n"; help wraps them. May be NULL.
	const char *examples; // Command lines, one to a line. May be NULL.
	const struct option_use *options; // Ends with { 0 }. May be NULL.
	// The first operand is a PROGRAM: options end there, and the rest is its arguments.
	bool takes_program;
	size_t most_operands; // Otherwise options and up to this many operands come in any order.
	int (*run)(char **words); // Gets the words after its name, and returns the exit status.
};

#define ENTRY(name) extern const struct command name;
#include "commands.inc"
#undef ENTRY

// All of them, NULL-terminated, in the order of help.
const struct command *const *command_list(void);
// By name or unique prefix. Fails with ERROR_USAGE.
const struct command *command_find(const char *name, GError **error);

// options_parse(), which returns the operands. After --help or wrong usage it prints and exits.
char **command_parse(const struct command *command, char **words, void *settings);

// Both print on stdout.
void command_print_help(const struct command *command);
void command_print_list(void);
