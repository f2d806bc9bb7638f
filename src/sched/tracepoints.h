// The scheduler's tracepoints on every CPU, delivered through perf events.
//
// A tracefs instance would cost the kernel less for each event. But it takes tens of milliseconds
// to set up, stays behind if rearview is killed, and knows neither pids nor pid namespaces.
#pragma once

#include "sched/format_set.h"
#include "source/perf_rings.h"

typedef struct tracepoints tracepoints_t;

// Records nothing yet. Fails, with the remedy, where the privilege is lacking.
struct tracepoints *tracepoints_new(GError **error);
// Free the rings first: this then spares them the wait for the kernel to remove its probes.
void tracepoints_free(struct tracepoints *tracepoints);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(tracepoints_t, tracepoints_free)

const struct format_set *tracepoints_formats(const struct tracepoints *tracepoints);
// Samples hold the raw record. The rings also get PERF_RECORD_FORK for the whole machine.
bool tracepoints_start(const struct tracepoints *tracepoints, struct perf_rings *rings,
		       GError **error);
