// Pairs begins with ends, and lays the spans in rows: one for each thread and depth.
#pragma once

#include "view/tracks.h"

// `kind` is ROW_CALLS or ROW_SAMPLES. Nobody else may touch such rows until the finish, since a
// second thread fills them. It keeps the chart's `end_ns` and `call_count` up to date.
struct stacker *stacker_new(struct tracks *tracks, enum row_kind kind);
void stacker_free(struct stacker *stacker);

// Takes `event`, which is a begin or an end, and some that follow it. Returns the next.
const struct event *stacker_take(struct stacker *stacker, const struct event *event,
				 const struct event *end);
void stacker_finish(struct stacker *stacker);
