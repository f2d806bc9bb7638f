// The samples of all threads: the last ones in memory, or all of them in a file.
#pragma once

#include "sample/layout.h"
#include "source/source.h"

// Frame numbers, the outermost first.
struct stack {
	size_t depth;
	uint32_t frames[LAYOUT_MOST_FRAMES];
};

struct sample_history *history_new(const struct source_options *options, GError **error);
void history_free(struct sample_history *history);

// The samples of one thread. They stay in the history after track_end(), which frees the handle.
struct sample_track *track_new(struct sample_history *history, pid_t pid, pid_t tid);
void track_end(struct sample_track *track);
void track_set_name(struct sample_track *track, const char *name);
const char *track_name(const struct sample_track *track);

// `count` samples, the last of them at `time_ns`.
void track_add(struct sample_track *track, uint64_t time_ns, const struct stack *stack,
	       uint64_t count, bool off_cpu);
// The same, off the CPU and with the stack of the sample before. False if there has been none.
bool track_repeat(struct sample_track *track, uint64_t time_ns, uint64_t count);
void track_lose(struct sample_track *track, uint64_t time_ns, uint64_t count);

// Fails if samples could not be written.
bool history_check(const struct sample_history *history, GError **error);
// As in struct source_type.
struct ring_advice history_advise(const struct sample_history *history, double times);
// A snapshot takes two steps. The first sets the times that it covers. The second writes its
// file, which ends with `tables`.
void history_cover(struct sample_history *history, struct snapshot *snapshot);
bool history_save(struct sample_history *history, const char *directory, const GString *tables,
		  GError **error);
