#include "calls/live/kept.h"

#include "symbols/pattern.h"

const bool *kept_in_unit(struct engine *engine, const struct unit *unit)
{
	bool *kept = g_hash_table_lookup(engine->kept, unit);
	if (kept)
		return kept;
	kept = g_new(bool, unit->function_count + 1);
	for (size_t i = 0; i < unit->function_count; i++)
		kept[i] = unit->selection[i] & IMAGE_WATCH;
	for (char **name = engine->options->kept; name && *name && unit->function_count; name++) {
		g_autoptr(pattern_t) pattern = pattern_new(*name, false, NULL);
		g_autoptr(GArray) matches = pattern_find(pattern, unit->module);
		for (size_t i = 0; i < matches->len; i++)
			kept[g_array_index(matches, struct match, i).function - unit->functions] =
				true;
	}
	g_hash_table_insert(engine->kept, (void *)unit, kept);
	return kept;
}
