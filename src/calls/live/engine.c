#include "calls/live/engine.h"

void engine_poll(struct engine *engine, uint64_t timeout_ns)
{
	if (engine->polling)
		return;
	engine->polling = true;
	target_wait(engine->target, timeout_ns);
	engine->polling = false;
}

void engine_notice(struct engine *engine, const char *key, const char *format, ...)
{
	if (!g_hash_table_add(engine->said, g_strdup(key)))
		return;
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	engine->host->notice(engine->host, text);
}

GPtrArray *engine_lanes(const struct engine *engine)
{
	GPtrArray *lanes = g_ptr_array_new();
	for (size_t i = 0; i < engine->spaces->len; i++)
		g_ptr_array_extend(lanes, ((struct space *)engine->spaces->pdata[i])->lanes, NULL,
				   NULL);
	return lanes;
}

json_t *engine_notes(const struct engine *engine)
{
	json_t *notes = json_pack("{so sI}", "dropped", json_deep_copy(engine->dropped),
				  "forgotten_threads", (json_int_t)engine->forgotten_lanes);
	if (!engine->options->stacks_only) {
		json_object_set_new(notes, "coverage", catalog_coverage(engine->catalog));
		json_object_set_new(notes, "call_cost_ns", json_real(engine->call_cost_ns));
	}
	return notes;
}
