// Switches, wakeups and migrations in FXT, many to a blob.
#pragma once

#include "base/cursor.h"
#include "formats/fxt_encoder.h"
#include "trace/sink.h"

// Writes some of the scheduler events that `events` begins with, and returns how many: 0 if the
// first is of another kind.
size_t sched_blob_put(struct fxt_encoder *encoder, const struct event *events, size_t count);

// `threads` has the trace's ids by the file's. No event is earlier than `*now_ns`, which follows
// them. At a damaged one it stops, and marks the cursor as overrun.
void sched_blob_emit(struct cursor *blob, const GArray *threads, uint64_t *now_ns,
		     struct emitter *out);
