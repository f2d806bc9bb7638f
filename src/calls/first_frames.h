// The calls that were in progress when a ring's oldest slot was written.
#pragma once

#include <glib.h>

#include "calls/journal.h"

// As an array of struct journal_frame, outermost first. The slots show those that have since
// returned. `seen` (may be NULL) is the thread's stack after the first `seen_after` slots, and
// shows those that had not by then.
GArray *first_frames_find(const struct journal_lane *lane, const struct ring_slot *slots,
			  size_t count, const GArray *seen, size_t seen_after);
