// Writes a journal: lanes and their slots, and each function's name before its first use.
// Any one thread may use it while the engine goes on.
#pragma once

#include "calls/live/engine.h"
#include "calls/live/preload.h"

typedef struct scribe scribe_t;

// Closes the stream in the end. What that cannot take yet is kept. With `brief`, functions get no
// file and line, which are slow to find at first.
struct scribe *scribe_new(struct engine *engine, struct conduit *stream, bool brief);
// To the journal file of a snapshot's folder.
struct scribe *scribe_open(struct engine *engine, const char *directory, GError **error);
void scribe_free(struct scribe *scribe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(scribe_t, scribe_free)

// Leaves the reading of DWARF to `preload`, unless that is NULL. Records that must follow a
// description are kept meanwhile, as they are for a slow stream.
void scribe_set_preload(struct scribe *scribe, struct preload *preload);

// After a failure these do nothing, and scribe_flush() reports it.

// Must come before the times up to now.
void scribe_clock(struct scribe *scribe);
void scribe_lane(struct scribe *scribe, const struct lane *lane);
void scribe_alone(struct scribe *scribe);
void scribe_start(struct scribe *scribe, struct journal_start start, const GArray *frames);
void scribe_slots(struct scribe *scribe, const struct ring_slot *slots, size_t count);
// Those that end after `from_ticks`.
void scribe_stops(struct scribe *scribe, const GArray *stops, uint64_t from_ticks);
// JOURNAL_END or JOURNAL_ROUND.
void scribe_ticks(struct scribe *scribe, enum journal_type type, uint64_t ticks);
// The notes, and then all that is kept, however long that takes.
bool scribe_finish(struct scribe *scribe, const json_t *notes, GError **error);

// Writes what is kept, or without `wait` what the stream will take.
bool scribe_flush(struct scribe *scribe, bool wait, GError **error);
size_t scribe_backlog(const struct scribe *scribe);
// About how many bytes could be written now with none kept.
size_t scribe_room(struct scribe *scribe);
