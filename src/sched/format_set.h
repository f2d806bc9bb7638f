// The formats of one recording, by event id.
#pragma once

#include "sched/sched_record.h"

struct known_event {
	struct event_format *format;
	struct record_layout layout;
};

// All zeroes is an empty one.
struct format_set {
	struct known_event **by_id;
	size_t id_limit;
	size_t id_offset;
};

// Fails with ERROR_DAMAGED. The first format of an id stays.
bool format_set_add(struct format_set *set, const char *text, size_t size, GError **error);
void format_set_clear(struct format_set *set);

// NULL if the record's id is unknown, or it is too short to have one.
static inline const struct known_event *format_set_find(const struct format_set *set,
							const uint8_t *record, size_t size)
{
	uint16_t id;
	if (G_UNLIKELY(!record || set->id_offset + sizeof(id) > size))
		return NULL;
	memcpy(&id, record + set->id_offset, sizeof(id));
	return G_LIKELY(id < set->id_limit) ? set->by_id[id] : NULL;
}
