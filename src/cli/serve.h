// Opens a trace in the viewer: the body of `view`, and of `--serve` on other commands.
#pragma once

#include "base/error.h"

enum {
	SERVE_DEFAULT_PORT = -1 // 8080, or the next free one.
};

// Loads the trace at `path`, prints the page's URL on stdout, opens a browser if there is a
// display, and answers until SIGINT, SIGTERM or SIGHUP, which the caller may have blocked.
// Port 0 is any free one.
bool serve_trace(const char *path, int port, GError **error);
