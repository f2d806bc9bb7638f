// The tracks of a chart while it is built, and those that are derived from its kept events.
#pragma once

#include "view/chart.h"

struct tracks {
	struct chart *chart;
	GHashTable *by_key;
};

void tracks_init(struct tracks *tracks, struct chart *chart);
void tracks_clear(struct tracks *tracks);

// Adds the track if it is new.
struct track *tracks_get(struct tracks *tracks, struct track_key key);
// NULL if there is none.
struct track *tracks_find(const struct tracks *tracks, struct track_key key);
// Adds rows as needed, which moves the others.
struct row *track_row(struct track *track, uint32_t depth);

// Derives the rows of states and CPUs, once the chart's end is known.
void tracks_derive_sched(struct tracks *tracks);
// Derives the rows of instants, counters and gaps, drops empty tracks, and numbers and seals all
// rows.
void tracks_finish(struct tracks *tracks);
