// What the two ways to take samples have in common.
#pragma once

#include "sample/settings.h"
#include "sample/walker.h"

// The recording that a sampler adds to.
struct sampling {
	const struct source_options *options;
	struct source_host *host;
	struct sample_settings settings; // A sampler may lengthen the period.
	struct sample_frames *frames;
	struct sample_history *history;
	struct walker *walker;
};

// An implementation embeds this as its first member.
struct sampler {
	const char *name;
	const char *event; // What it counts.
	bool counts_kernel; // Whether time in the kernel is sampled.
	bool fell_behind; // Whether any lost samples are rearview's doing. Set by settle().
	int fd; // These three are as in struct source.
	uint64_t poll_at_ns;
	bool finished;

	// Takes one process, and the descendants that it has from now on.
	bool (*add_process)(struct sampler *sampler, pid_t pid, bool before_exec, GError **error);
	void (*poll)(struct sampler *sampler);
	// Brings the history up to this moment.
	void (*settle)(struct sampler *sampler);
	void (*free)(struct sampler *sampler);
};

struct sampler *perf_sampler_new(struct sampling *sampling, GError **error);
struct sampler *ptrace_sampler_new(struct sampling *sampling, GError **error);
