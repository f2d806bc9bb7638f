// Turns a working directory into events. It needs no process and no privilege.
#pragma once

#include "record/workdir.h"
#include "source/source.h"

struct replay {
	const struct workdir *workdir;
	const json_t *manifest; // As the keeper wrote it, or as damaged since.
	const struct module_search *search;
	const json_t *extra; // Takes precedence over the options of the recording. May be NULL.
	// Not 0 if replay_stream() has supplied the main source's events: the time zero that it
	// used.
	uint64_t stream_origin_ns;
};

// Decodes what the calls source writes to `stream`, to its end. Needs no manifest. `deck` may be
// NULL.
bool replay_stream(const struct replay *replay, struct conduit *stream, struct trace *trace,
		   struct sink *sink, struct tape_deck *deck, GError **error);
// Decodes every source's snapshots, marks the hits, and fills in the notes.
bool replay_run(const struct replay *replay, struct trace *trace, struct sink *sink,
		GError **error);
