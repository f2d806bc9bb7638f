#include "sched/format_set.h"

bool format_set_add(struct format_set *set, const char *text, size_t size, GError **error)
{
	g_autoptr(event_format_t) format = event_format_parse(text, size, error);
	if (!format)
		return false;
	struct format_field id_field = event_format_field(format, "common_type");
	if (format->id < 0 || format->id > UINT16_MAX || id_field.size < sizeof(uint16_t))
		return fail_with(error, ERROR_DAMAGED, "it has no event id");
	struct known_event known;
	if (!record_layout_init(&known.layout, format, error))
		return false;
	size_t id = format->id;
	if (id >= set->id_limit) {
		set->by_id = g_renew(struct known_event *, set->by_id, id + 1);
		while (set->id_limit <= id)
			set->by_id[set->id_limit++] = NULL;
	}
	if (set->by_id[id])
		return true;
	known.format = g_steal_pointer(&format);
	set->by_id[id] = g_memdup2(&known, sizeof(known));
	set->id_offset = id_field.offset;
	return true;
}

void format_set_clear(struct format_set *set)
{
	for (size_t id = 0; id < set->id_limit; id++) {
		if (set->by_id[id])
			event_format_free(set->by_id[id]->format);
		g_free(set->by_id[id]);
	}
	g_free(set->by_id);
	*set = (struct format_set){ 0 };
}
