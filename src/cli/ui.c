#include "cli/ui.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/standard_output.h"
#include "trace/trace.h"

#define PROGRESS_DELAY_NS (300 * NS_PER_MS)
#define PROGRESS_PERIOD_NS (100 * NS_PER_MS)
#define CLEAR_LINE "\r\033[K"

static struct {
	bool quiet;
	const char *command;
	uint64_t progress_due_ns; // 0 when no work is in progress.
	bool progress_shown;
} ui;

void ui_set_quiet(bool quiet)
{
	ui.quiet = quiet;
}

bool ui_is_quiet(void)
{
	return ui.quiet;
}

void ui_set_command(const char *name)
{
	ui.command = name;
}

static bool is_capable_terminal(FILE *file)
{
	return g_strcmp0(g_getenv("TERM"), "dumb") != 0 && isatty(fileno(file));
}

static bool has_colour(FILE *file)
{
	const char *refusal = g_getenv("NO_COLOR");
	return !(refusal && *refusal) && is_capable_terminal(file);
}

static void append_styled(GString *out, FILE *file, enum ui_style style, const char *text)
{
	static const char *const codes[] = {
		[UI_BOLD] = "1",   [UI_DIM] = "2",     [UI_RED] = "1;31",
		[UI_GREEN] = "32", [UI_YELLOW] = "33", [UI_CYAN] = "36",
	};
	bool colour = style != UI_PLAIN && *text && has_colour(file);
	if (colour)
		g_string_append_printf(out, "\033[%sm", codes[style]);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	for (char **line = lines; *line; line++) {
		g_autofree char *printable = text_printable(*line);
		g_string_append(out, printable);
		if (line[1])
			g_string_append_c(out, '\n');
	}
	if (colour)
		g_string_append(out, "\033[0m");
}

void ui_print(FILE *file, enum ui_style style, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	g_autoptr(GString) out = g_string_new(NULL);
	append_styled(out, file, style, text);
	fputs(out->str, file);
}

static void say(enum ui_style style, const char *prefix, const char *text, const char *suffix)
{
	g_autoptr(GString) out = g_string_new(ui.progress_shown ? CLEAR_LINE : "");
	ui.progress_shown = false;
	append_styled(out, stderr, style, prefix);
	append_styled(out, stderr, UI_PLAIN, text);
	append_styled(out, stderr, style, suffix);
	g_string_append_c(out, '\n');
	stdout_flush();
	fputs(out->str, stderr);
}

#define SAY_FORMATTED(style, prefix, format, suffix)                    \
	do {                                                            \
		va_list args;                                           \
		va_start(args, format);                                 \
		g_autofree char *text = g_strdup_vprintf(format, args); \
		va_end(args);                                           \
		say(style, prefix, text, suffix);                       \
	} while (0)

void ui_status(const char *format, ...)
{
	// Never in colour: scripts wait for these lines, on terminals too.
	if (!ui.quiet)
		SAY_FORMATTED(UI_PLAIN, "[ ", format, " ]");
}

void ui_notice(const char *format, ...)
{
	if (!ui.quiet)
		SAY_FORMATTED(UI_DIM, "rearview: ", format, "");
}

void ui_line(const char *format, ...)
{
	if (!ui.quiet)
		SAY_FORMATTED(UI_PLAIN, "", format, "");
}

void ui_warn(const char *format, ...)
{
	SAY_FORMATTED(UI_YELLOW, "rearview: warning: ", format, "");
}

void ui_trace_warnings(const struct trace *trace)
{
	const GPtrArray *warnings = trace_warnings(trace);
	for (size_t i = 0; i < warnings->len; i++)
		ui_warn("%s", (const char *)warnings->pdata[i]);
}

int ui_usage(const char *format, ...)
{
	SAY_FORMATTED(UI_RED, "rearview: error: ", format, "");
	fprintf(stderr, "See 'rearview %s%s--help'.\n", ui.command ? ui.command : "",
		ui.command ? " " : "");
	return EXIT_USAGE;
}

int ui_fail(const GError *error)
{
	if (error_is(error, ERROR_USAGE))
		return ui_usage("%s", error->message);
	say(UI_RED, "rearview: error: ", error->message, "");
	return EXIT_FAILED;
}

void ui_progress(const char *what, uint64_t done, uint64_t total)
{
	static const char full[] = "########################";
	uint64_t now = clock_now_ns();
	if (!ui.progress_due_ns)
		ui.progress_due_ns = now + PROGRESS_DELAY_NS;
	if (now < ui.progress_due_ns)
		return;
	ui.progress_due_ns = now + PROGRESS_PERIOD_NS;
	if (ui.quiet || !is_capable_terminal(stderr))
		return;
	g_autofree char *label = text_printable(what);
	if (total) {
		double part = MIN(1.0, (double)done / (double)total);
		int width = sizeof(full) - 1;
		fprintf(stderr, CLEAR_LINE "%s [%-*.*s] %3.0f%%", label, width, (int)(part * width),
			full, part * 100);
	} else {
		fprintf(stderr, CLEAR_LINE "%s %s", label, count_text(done).text);
	}
	ui.progress_shown = true;
}

void ui_progress_end(void)
{
	if (ui.progress_shown)
		fputs(CLEAR_LINE, stderr);
	ui.progress_shown = false;
	ui.progress_due_ns = 0;
}
