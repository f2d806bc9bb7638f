// Pictures switches and wakeups for Perfetto as its own ftrace packets, in blobs. FXT's
// scheduling records know neither uninterruptible sleep nor, in older Perfettos, the waker.
#pragma once

#include "formats/fxt_encoder.h"
#include "trace/event.h"

struct sched_picture;

struct sched_picture *sched_picture_new(struct fxt_encoder *encoder);
void sched_picture_free(struct sched_picture *picture);

// Takes switches, wakeups and gaps, and ignores the rest.
void sched_picture_add(struct sched_picture *picture, const struct event *event);
void sched_picture_finish(struct sched_picture *picture);
