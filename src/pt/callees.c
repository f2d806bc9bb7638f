#include "pt/callees.h"

#include "symbols/lines.h"

struct source_function {
	struct module *module;
	const struct module_function *function;
};

struct callees {
	struct trace *table; // Only its functions are used.
	GArray *sources;
	GHashTable *modules; // Holds a reference to each.
	GThreadPool *loader;
};

static void load_lines(void *module, void *unused)
{
	module_has_dwarf(module);
}

struct callees *callees_new(void)
{
	struct callees *callees = g_new(struct callees, 1);
	*callees = (struct callees){
		.table = trace_new(),
		.sources = g_array_new(false, false, sizeof(struct source_function)),
		.modules = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)module_unref, NULL),
		.loader = g_thread_pool_new(load_lines, NULL, g_get_num_processors(), false, NULL),
	};
	return callees;
}

void callees_free(struct callees *callees)
{
	if (!callees)
		return;
	g_thread_pool_free(callees->loader, true, true);
	g_hash_table_unref(callees->modules);
	g_array_unref(callees->sources);
	trace_free(callees->table);
	g_free(callees);
}

uint32_t callees_add(struct callees *callees, const struct place *place)
{
	struct source_function source = { place->module, place->function };
	struct trace_function key = place->description;
	if (source.module)
		key.line = source.function->address; // Tells namesakes apart.
	uint32_t callee = trace_add_function(callees->table, &key);
	if (callee == callees->sources->len)
		g_array_append_val(callees->sources, source);
	if (source.module && !g_hash_table_contains(callees->modules, source.module)) {
		g_hash_table_add(callees->modules, module_ref(source.module));
		g_thread_pool_push(callees->loader, source.module, NULL);
	}
	return callee;
}

uint32_t *callees_resolve(struct callees *callees, struct trace *trace)
{
	uint32_t *functions = g_new(uint32_t, callees->sources->len);
	for (uint32_t i = 0; i < callees->sources->len; i++) {
		struct source_function source =
			g_array_index(callees->sources, struct source_function, i);
		struct trace_function description = *trace_function(callees->table, i);
		if (source.module)
			module_describe(source.module, source.function, &description);
		functions[i] = trace_add_function(trace, &description);
	}
	return functions;
}
