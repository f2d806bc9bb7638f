#include "cli/command.h"
#include "cli/reading.h"
#include "cli/serve.h"
#include "cli/ui.h"

#define FIELD(name) .offset = offsetof(struct serve_options, name)

static const struct option_spec options[] = {
	{ "port", .type = OPTION_NUMBER, FIELD(port), .value = "N", .most = UINT16_MAX,
	  .help = "Listen on this port; 0 picks any (8080, or the next free one)" },
	{ "listen", .type = OPTION_TEXT, FIELD(listen), .value = "ADDRESS",
	  .help = "Listen on this address of the machine (127.0.0.1)" },
	{ "no-open", .type = OPTION_FLAG, FIELD(no_open),
	  .help = "Only print the URL; do not start a browser" },
	{ "source-dir", .type = OPTION_LIST, FIELD(source_dirs), .value = "DIR",
	  .help = "Show source lines from under DIR too, besides the current folder; may repeat" },
	{ "perfetto-dir", .type = OPTION_TEXT, FIELD(perfetto_dir), .value = "DIR",
	  .help = "Serve this copy of Perfetto's UI for \"Open in Perfetto\" "
		  "($MAGIC_TRACE_PERFETTO_DIR)" },
	{ 0 },
};

static const struct option_group own = { "Options", options };

static int run(char **words)
{
	struct serve_options settings = { .port = SERVE_DEFAULT_PORT, .range = RANGE_CHOICE_ALL };
	char **operands = command_parse(&view_command, words, &settings);
	g_autoptr(GError) error = NULL;
	const char *path = reading_path(operands[0], &error);
	return path && serve_with(path, &settings, &error) ? 0 : ui_fail(error);
}

const struct command view_command = {
	.name = "view",
	.usage = "[options] [FILE]",
	.summary = "show the timeline in a browser",
	.description =
		"Loads FILE (trace.fxt) and serves a page that shows it, until Ctrl-C. The "
		"page is built in and needs no network. Its URL, which holds a secret token, "
		"is printed on stdout.\n\n"
		"To look at a trace on another machine, forward the port with "
		"`ssh -L 8080:localhost:8080 HOST` and open the same URL.",
	.examples = "rearview view\n"
		    "rearview view --no-open --port 9000 --source-dir ~/src/server slow.fxt",
	.options = (const struct option_use[]){ { &own, 0 },
						{ &range_options,
						  offsetof(struct serve_options, range) },
						{ 0 } },
	.most_operands = 1,
	.run = run,
};
