// The process that records: it runs the sources and the triggers in one loop, on one thread.
#pragma once

#include "record/recording.h"
#include "record/workdir.h"

struct keeper_brief {
	const struct recording_options *options;
	const struct workdir *workdir;
	const char *program_path; // With `program`: of the child that waits to run exec.
	pid_t program;
	int socket; // To the front.
	struct conduit *stream; // Or NULL.
};

// The whole life of a newly forked child. It never waits for the front while it holds a process.
void keeper_run(const struct keeper_brief *brief);
