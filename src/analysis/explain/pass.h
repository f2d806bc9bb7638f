// One reading of the trace, in which samples also come as spans.
#pragma once

#include "analysis/explain.h"

// Each sample comes before the spans that it opens.
typedef void pass_fn(void *context, const struct event *events, size_t count);

bool pass_run(const struct trace *trace, struct event_feed *feed, const struct range *range,
	      pass_fn *take, void *context, GError **error);
