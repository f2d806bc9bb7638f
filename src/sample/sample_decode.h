// Turns the files of layout.h into sample events, and adds the trace's note `sampling`.
#pragma once

#include "source/source.h"

// Of the job's extra options, "no-inline" leaves DWARF unread, and "perf-map-file" names
// generated code.
bool sample_decode(const struct decode_job *job, GError **error);
