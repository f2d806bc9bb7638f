#include "calls/live/preload.h"

#include "symbols/lines.h"

enum {
	MOMENT_US = 1000 // Enough to find that a module has no DWARF.
};

struct preload {
	const struct catalog *catalog;
	GThreadPool *reader;
	GAsyncQueue *finished; // Of modules.
	size_t seen; // Units of the catalog.
	size_t pending;
};

static void read_module(void *module, void *finished)
{
	module_has_dwarf(module);
	g_async_queue_push(finished, module);
}

struct preload *preload_new(const struct catalog *catalog)
{
	struct preload *preload = g_new(struct preload, 1);
	*preload = (struct preload){ .catalog = catalog, .finished = g_async_queue_new() };
	g_autoptr(GError) error = NULL;
	preload->reader = g_thread_pool_new(read_module, preload->finished, 1, true, &error);
	if (error)
		g_clear_pointer(&preload, preload_free);
	return preload;
}

void preload_free(struct preload *preload)
{
	if (!preload)
		return;
	if (preload->reader)
		g_thread_pool_free(preload->reader, true, true);
	g_async_queue_unref(preload->finished);
	g_free(preload);
}

bool preload_step(struct preload *preload)
{
	uint64_t patience_us = 0;
	for (const struct unit *unit; (unit = catalog_unit_at(preload->catalog, preload->seen));
	     preload->seen++) {
		if (!unit->function_count)
			continue;
		g_thread_pool_push(preload->reader, unit->module, NULL);
		preload->pending++;
		patience_us = MOMENT_US;
	}
	while (preload->pending && g_async_queue_timeout_pop(preload->finished, patience_us))
		preload->pending--;
	return !preload->pending;
}
