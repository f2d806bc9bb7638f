// What a recording of calls says about itself: the trace's notes, and the lines of the summary.
#pragma once

#include "source/source.h"

struct account {
	json_t *keeper_notes; // The last journal's, or NULL.
	uint64_t calls, inferred_ends, lost_slots, bad_slots;
	uint64_t stopped_ns; // Summed over threads.
};

void account_write(const struct account *account, const struct decode_job *job);
