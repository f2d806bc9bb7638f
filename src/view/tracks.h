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
// Adds rows as needed, which moves the others.
struct row *track_row(struct track *track, uint32_t depth);

// Derives the rows of states, CPUs, instants, counters and gaps, drops empty tracks,
// and numbers and seals all rows.
void tracks_finish(struct tracks *tracks);
