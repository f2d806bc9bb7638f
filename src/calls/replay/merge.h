// A sink that puts the begins and ends of all threads in one time order, for a live reader.
#pragma once

#include "trace/sink.h"

typedef struct merge merge_t;

// Other events pass at once.
struct merge *merge_new(struct emitter *out);
void merge_free(struct merge *merge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(merge_t, merge_free)

struct sink *merge_sink(struct merge *merge);
bool merge_holds_others(const struct merge *merge, uint32_t thread);
// Emits the events up to this time.
void merge_release(struct merge *merge, uint64_t time_ns);
