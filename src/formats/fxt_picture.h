// Pictures events other than calls in FXT's own terms, for Perfetto to show.
#pragma once

#include "formats/fxt_encoder.h"
#include "trace/event.h"

struct fxt_picture;

struct fxt_picture *fxt_picture_new(struct fxt_encoder *encoder);
void fxt_picture_free(struct fxt_picture *picture);

void fxt_picture_add(struct fxt_picture *picture, const struct event *event);
// Clears the thread's track of samples, for calls that begin now.
void fxt_picture_end_samples(struct fxt_picture *picture, uint32_t thread, uint64_t time_ns);
void fxt_picture_finish(struct fxt_picture *picture);
