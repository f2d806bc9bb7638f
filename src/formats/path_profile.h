// What the formats without a timeline share: they sum up time by call path, and write at the end.
// A trace with only scheduler events gives each thread's time on a CPU, under its process.
#pragma once

#include "formats/output.h"
#include "trace/call_tree.h"

enum {
	// These formats spell out each path, so their size grows with the square of the depth.
	PATH_PROFILE_MOST_DEPTH = 1024
};

struct path_profile {
	const struct trace *trace;
	const struct call_tree *tree; // Finished.
	bool sampled; // There are samples, and no calls.
};

typedef bool path_profile_fn(const struct path_profile *profile, struct outfile *file,
			     GError **error);

struct writer *path_profile_writer_new(struct trace *trace, struct outfile *file,
				       path_profile_fn *write);
