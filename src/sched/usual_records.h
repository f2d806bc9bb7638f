// The fast path of decoding: switches and wakeups in the usual layout, of threads just seen.
#pragma once

#include "sched/page_walk.h"
#include "sched/translator.h"

enum {
	USUAL_STATES = 1 << 13
};

struct usual_records {
	size_t id_offset;
	// Ids are beyond 16 bits if the recording has no such event, or it is unusual.
	uint32_t switch_id, wakeup_id;
	struct record_layout switches, wakeups;
	uint8_t states[USUAL_STATES]; // enum thread_state, by a switch's bits.
};

struct usual_records usual_records_of(const struct format_set *formats);

// Emits what translator_take() would for the walk's records, while they are usual, lie on its page
// and come before `limit`. The walk is then at the next record, if the page has one. Returns
// whether there was any, and then sets `*now_ns` to the last one's time since `origin`.
bool usual_records_emit(const struct usual_records *usual, struct translator *translator,
			struct page_walk *walk, uint16_t cpu, uint64_t origin, uint64_t limit,
			uint64_t *now_ns);
