// magic-trace's options for Intel PT and for sampling, which sources and readers take as JSON.
#pragma once

#include "base/text.h"
#include "cli/options.h"

struct hardware_options {
	bool sampling, include_kernel, kernel_only, print_perf_commands;
	const char *timer_resolution, *callgraph_mode, *events;
};

// Both fill a struct hardware_options. The second is for recording only.
extern const struct option_group kernel_options;
extern const struct option_group hardware_options;

// The `extra` of source.h and input.h. Fails with ERROR_USAGE.
json_t *hardware_options_json(const struct hardware_options *options, GError **error);
// The source to record with, given --source (or NULL) and what these options imply.
const char *hardware_options_source(const struct hardware_options *options, const char *asked,
				    GError **error);
