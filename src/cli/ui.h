// All that rearview says to people. Messages go to stderr, each in one write. Formatted text is
// made printable as a whole (only newlines pass), so arguments may hold any bytes.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

struct trace;

enum exit_status {
	EXIT_FAILED = 1,
	EXIT_USAGE = 2,
	EXIT_NEVER_FIRED = 3,
	EXIT_OWN_FAILURE = 125, // In place of EXIT_FAILED, where the status is the program's.
};

void ui_set_quiet(bool quiet);
bool ui_is_quiet(void);
// Names the command in the hint that follows a usage error.
void ui_set_command(const char *name);

// --quiet silences these three.
void ui_status(const char *format, ...) G_GNUC_PRINTF(1, 2); // [ A step of a recording. ]
void ui_notice(const char *format, ...) G_GNUC_PRINTF(1, 2); // rearview: something to know
void ui_line(const char *format, ...) G_GNUC_PRINTF(1, 2); // A plain line, as of a summary.

void ui_warn(const char *format, ...) G_GNUC_PRINTF(1, 2);
void ui_trace_warnings(const struct trace *trace);

// Both print an error and return the exit status for it: EXIT_USAGE or EXIT_FAILED.
int ui_fail(const GError *error);
int ui_usage(const char *format, ...) G_GNUC_PRINTF(1, 2);

// A bar, on a terminal only, once the work has taken a moment. Cheap to call often. With a
// `total` of 0 it shows the count. Any message clears it, as does ui_progress_end().
void ui_progress(const char *what, uint64_t done, uint64_t total);
void ui_progress_end(void);

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

enum ui_style {
	UI_PLAIN,
	UI_BOLD,
	UI_DIM,
	UI_RED,
	UI_GREEN,
	UI_YELLOW,
	UI_CYAN,
};

// fprintf() for results: printable, and in `style` where there is colour.
void ui_print(FILE *file, enum ui_style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
