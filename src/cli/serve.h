// Opens a trace in the viewer: the body of `view`, and of `--serve` on other commands.
#pragma once

#include <stdint.h>

#include "analysis/range_choice.h"

enum {
	SERVE_DEFAULT_PORT = -1 // 8080, or the next free one.
};

struct serve_options {
	int64_t port; // 0 is any free one.
	const char *listen; // NULL for loopback.
	bool no_open;
	const char *perfetto_dir; // NULL for $MAGIC_TRACE_PERFETTO_DIR, if that is set.
	char **source_dirs; // NULL-terminated, or NULL.
	struct range_choice range;
};

// Loads the trace at `path`, prints the page's URL on stdout, opens a browser if there is a
// display, and answers until SIGINT, SIGTERM or SIGHUP, which the caller may have blocked.
bool serve_with(const char *path, const struct serve_options *options, GError **error);
// The same with every other option left alone.
bool serve_trace(const char *path, int port, GError **error);
