// Explains a trace file: the body of `explain`, and of what `run` and `attach` say at their end.
#pragma once

#include "analysis/explain.h"
#include "cli/reading.h"

// The reading must have been opened with `repeat`. `options->range` is taken from it.
json_t *explain_reading(struct reading *reading, const struct explain_options *options,
			GError **error);

// If a duration trigger fired, explains its slowest hit on stderr. `trace` is what was just
// written to the FXT file at `path`.
void explain_after_trigger(const struct trace *trace, const char *path);
