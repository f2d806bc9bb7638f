// Command-line options as tables, from which the parser, --help, the man page and shell
// completion all work.
//
// A long option takes one dash or two, `-` or `_` between words, `--name value` or
// `--name=value`, and any unique prefix. A letter takes `-o FILE` or `-oFILE`.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

// Each says what type the option's field has. An option that is absent leaves its field alone,
// and of one that is given twice the last counts.
enum option_type {
	OPTION_FLAG, // bool
	OPTION_TEXT, // const char *; one of `choices`, if there are any.
	OPTION_LIST, // char **, NULL-terminated; the option may repeat.
	OPTION_NUMBER, // int64_t, from `least` to `most` (with a `most` of 0, to INT32_MAX).
	OPTION_DURATION, // uint64_t nanoseconds
	OPTION_SIZE, // uint64_t bytes, above 0
	OPTION_PIDS, // struct pid_list, from a list with commas; the option may repeat.
	OPTION_CUSTOM, // Whatever `parse` fills.
};

struct pid_list {
	const int *pids;
	size_t count;
};

struct option_spec {
	const char *name; // Without dashes. May be NULL if there is a letter.
	char letter;
	enum option_type type;
	size_t offset; // Of the field, in its group's struct.
	const char *value; // Names the value in help. FILE, DIR and PID also guide completion.
	const char *help; // A sentence without its full stop. NULL hides the option.
	const char *const *choices; // NULL-terminated.
	int64_t least, most;
	bool (*parse)(const char *text, void *field, GError **error);
};

// Options that fill one struct, and that several commands may share.
struct option_group {
	const char *title;
	const struct option_spec *options; // Ends with { 0 }.
};

// A group, and where its struct lies in a command's settings.
struct option_use {
	const struct option_group *group;
	size_t offset;
};

static inline bool option_is_end(const struct option_spec *option)
{
	return !option->name && !option->letter;
}

// As help shows it: "-o, --output FILE".
char *option_form(const struct option_spec *spec);

// --quiet and --help, which every command has without listing them.
extern const struct option_group common_options;

struct command;

struct parsed_line {
	char **operands; // NULL-terminated, never NULL.
	bool help, quiet;
	bool dropped_dashes; // A `--` directly after PROGRAM was left out.
	const char *stray_option; // One of the command's, with one dash, that went to PROGRAM.
};

// Fills `settings`, which holds the defaults, from the NULL-terminated `words` that follow the
// command's name. What the results point to lasts until options_forget(). Fails with ERROR_USAGE.
bool options_parse(const struct command *command, char **words, void *settings,
		   struct parsed_line *line, GError **error);
void options_forget(void);

// Adds what OPTION_PIDS would.
bool pid_list_add(struct pid_list *list, const char *text, GError **error);
