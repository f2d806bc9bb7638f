// Standard output, as the place where results go.
#pragma once

#include "base/error.h"

// Whether an output's path is `-` or another of its names, such as /dev/stdout.
bool stdout_is_named(const char *path);
// Whether writing to `path` failed because that is standard output and, as with `| head`, its
// reader has heard enough. `failure` may be NULL.
bool stdout_reader_has_left(const char *path, const GError *failure);

// In place of fflush(stdout), whose failure would be forgotten.
void stdout_flush(void);
// Fails if results were printed that never arrived, unless their reader had left.
bool stdout_finish(GError **error);
