// Fills a chart from events.
#pragma once

#include "view/chart.h"

typedef struct builder builder_t;

// The chart is new, and outlives the builder.
struct builder *builder_new(struct chart *chart);
void builder_free(struct builder *builder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(builder_t, builder_free)

// Takes the events of the chart's trace. Fails for a trace beyond the limits of chart.h.
struct sink *builder_sink(struct builder *builder);

// After the last event: derives the remaining tracks and seals the chart.
void builder_finish(struct builder *builder);
