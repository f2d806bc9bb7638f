#include "calls/live/preload.h"

#include "symbols/lines.h"

struct preload {
	GThreadPool *reader;
	GHashTable *added;
	_Atomic size_t read_count;
};

static void read_module(void *module, void *data)
{
	struct preload *preload = data;
	module_has_dwarf(module);
	preload->read_count++;
}

struct preload *preload_new(void)
{
	struct preload *preload = g_new0(struct preload, 1);
	preload->added = g_hash_table_new(NULL, NULL);
	g_autoptr(GError) error = NULL;
	preload->reader = g_thread_pool_new(read_module, preload, 1, true, &error);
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
	g_hash_table_unref(preload->added);
	g_free(preload);
}

void preload_add(struct preload *preload, struct module *module)
{
	if (g_hash_table_add(preload->added, module))
		g_thread_pool_push(preload->reader, module, NULL);
}

bool preload_is_done(const struct preload *preload)
{
	return preload->read_count == g_hash_table_size(preload->added);
}
