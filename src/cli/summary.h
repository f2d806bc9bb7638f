// The lines that follow a recording: what the trace holds, and what to type next.
#pragma once

#include "trace/trace.h"

// `readable` says that `path` is a file that the other commands can read.
void summary_print(const struct trace *trace, const char *path, uint64_t events, bool readable);
