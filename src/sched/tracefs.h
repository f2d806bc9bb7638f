// The way to tracefs, and to its events.
#pragma once

#include "base/error.h"

// A descriptor of the root folder: `path` if that is not NULL, else wherever tracefs is mounted,
// else a mount that no other process can see and that ends with the descriptor. -1 on failure,
// with the remedy.
int tracefs_open(const char *path, GError **error);

// The text of a file below `folder`. NULL, with errno set, if it cannot be read.
char *tracefs_text(int folder, const char *path_format, ...) G_GNUC_PRINTF(2, 3);
GDir *tracefs_list(int folder, const char *path); // NULL if it cannot be read.
bool tracefs_set(int folder, const char *path, const char *text, GError **error);

// Adds to `events` the "system/event" names that the pattern stands for and that it lacks. A
// pattern is `event`, `system`, `system:event` or `system/event`, with wildcards. If there are
// none it fails with ERROR_USAGE and near names.
bool tracefs_match_events(int root, const char *pattern, GPtrArray *events, GError **error);
