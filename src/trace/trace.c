#include "trace/trace.h"

#include <string.h>

// An array whose entries are found again by a key of plain bytes.
struct table {
	GArray *entries;
	GHashTable *ids; // GBytes -> id + 1
};

struct trace {
	gatomicrefcount references;
	struct trace *whole; // Of a part; it owns the strings.
	GStringChunk *strings;
	struct table functions, threads, stacks, names;
	GHashTable *process_names;
	json_t *notes;
	GPtrArray *warnings;
};

static void table_init(struct table *table, size_t entry_size)
{
	table->entries = g_array_new(false, false, entry_size);
	table->ids = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
					   (GDestroyNotify)g_bytes_unref, NULL);
}

static void table_clear(struct table *table)
{
	g_array_unref(table->entries);
	g_hash_table_unref(table->ids);
}

static struct table table_share(const struct table *table)
{
	return (struct table){ g_array_ref(table->entries), g_hash_table_ref(table->ids) };
}

// The id + 1, or 0.
static uint32_t table_find(const struct table *table, const void *key, size_t size)
{
	g_autoptr(GBytes) bytes = g_bytes_new_static(key, size);
	return GPOINTER_TO_UINT(g_hash_table_lookup(table->ids, bytes));
}

static uint32_t table_add(struct table *table, const void *key, size_t size, const void *entry)
{
	uint32_t found = table_find(table, key, size);
	if (found)
		return found - 1;
	g_array_append_vals(table->entries, entry, 1);
	g_hash_table_insert(table->ids, g_bytes_new(key, size),
			    GUINT_TO_POINTER(table->entries->len));
	return table->entries->len - 1;
}

struct trace *trace_new(void)
{
	struct trace *trace = g_new0(struct trace, 1);
	g_atomic_ref_count_init(&trace->references);
	trace->strings = g_string_chunk_new(1 << 16);
	g_string_chunk_insert_const(trace->strings, ""); // So that copying a thread only reads it.
	table_init(&trace->functions, sizeof(struct trace_function));
	table_init(&trace->threads, sizeof(struct trace_thread));
	table_init(&trace->stacks, sizeof(struct trace_stack));
	table_init(&trace->names, sizeof(const char *));
	trace->process_names = g_hash_table_new(NULL, NULL);
	trace->notes = json_object();
	trace->warnings = g_ptr_array_new_with_free_func(g_free);
	return trace;
}

struct trace *trace_new_part(struct trace *whole, bool own_threads)
{
	struct trace *part = g_new(struct trace, 1);
	*part = (struct trace){ .whole = trace_ref(whole),
				.strings = whole->strings,
				.functions = table_share(&whole->functions),
				.stacks = table_share(&whole->stacks),
				.names = table_share(&whole->names),
				.notes = json_object(),
				.warnings = g_ptr_array_ref(whole->warnings) };
	g_atomic_ref_count_init(&part->references);
	if (own_threads) {
		table_init(&part->threads, sizeof(struct trace_thread));
		part->process_names = g_hash_table_new(NULL, NULL);
	} else {
		part->threads = table_share(&whole->threads);
		part->process_names = g_hash_table_ref(whole->process_names);
	}
	return part;
}

struct trace *trace_ref(struct trace *trace)
{
	g_atomic_ref_count_inc(&trace->references);
	return trace;
}

void trace_free(struct trace *trace)
{
	if (!trace || !g_atomic_ref_count_dec(&trace->references))
		return;
	if (trace->whole)
		trace_free(trace->whole);
	else
		g_string_chunk_free(trace->strings);
	table_clear(&trace->functions);
	table_clear(&trace->threads);
	table_clear(&trace->stacks);
	table_clear(&trace->names);
	g_hash_table_unref(trace->process_names);
	json_decref(trace->notes);
	g_ptr_array_unref(trace->warnings);
	g_free(trace);
}

// Equal strings get one address, so that keys can hold the address.
static const char *intern(struct trace *trace, const char *text)
{
	return g_string_chunk_insert_const(trace->strings, text ? text : "");
}

uint32_t trace_add_function(struct trace *trace, const struct trace_function *function)
{
	struct trace_function entry = {
		.name = intern(trace, function->name),
		.symbol = intern(trace, g_strcmp0(function->symbol, function->name) ?
						function->symbol :
						NULL),
		.module = intern(trace, function->module),
		.file = intern(trace, function->file),
		.line = function->line,
	};
	size_t key_size = offsetof(struct trace_function, line) + sizeof(entry.line);
	return table_add(&trace->functions, &entry, key_size, &entry);
}

const struct trace_function *trace_function(const struct trace *trace, uint32_t id)
{
	return &g_array_index(trace->functions.entries, struct trace_function, id);
}

uint32_t trace_function_count(const struct trace *trace)
{
	return trace->functions.entries->len;
}

uint32_t trace_add_thread(struct trace *trace, int32_t pid, int32_t tid, const char *name)
{
	uint32_t id =
		table_add(&trace->threads, &tid, sizeof(tid), &(struct trace_thread){ 0, tid, "" });
	struct trace_thread *thread =
		&g_array_index(trace->threads.entries, struct trace_thread, id);
	if (pid)
		thread->pid = pid;
	if (name)
		thread->name = intern(trace, name);
	return id;
}

const struct trace_thread *trace_thread(const struct trace *trace, uint32_t id)
{
	return &g_array_index(trace->threads.entries, struct trace_thread, id);
}

uint32_t trace_find_thread(const struct trace *trace, int32_t tid)
{
	return table_find(&trace->threads, &tid, sizeof(tid)) - 1;
}

uint32_t trace_thread_count(const struct trace *trace)
{
	return trace->threads.entries->len;
}

void trace_name_process(struct trace *trace, int32_t pid, const char *name)
{
	g_hash_table_insert(trace->process_names, GINT_TO_POINTER(pid),
			    (void *)intern(trace, name));
}

const char *trace_process_name(const struct trace *trace, int32_t pid)
{
	const char *name = g_hash_table_lookup(trace->process_names, GINT_TO_POINTER(pid));
	if (name)
		return name;
	uint32_t leader = table_find(&trace->threads, &pid, sizeof(pid));
	return leader ? trace_thread(trace, leader - 1)->name : "";
}

uint32_t trace_add_stack(struct trace *trace, uint32_t parent, uint32_t function)
{
	struct trace_stack entry = { parent, function };
	return table_add(&trace->stacks, &entry, sizeof(entry), &entry);
}

const struct trace_stack *trace_stack(const struct trace *trace, uint32_t id)
{
	return &g_array_index(trace->stacks.entries, struct trace_stack, id);
}

uint32_t trace_stack_count(const struct trace *trace)
{
	return trace->stacks.entries->len;
}

uint32_t trace_add_name(struct trace *trace, const char *name)
{
	const char *entry = intern(trace, name);
	return table_add(&trace->names, &entry, sizeof(entry), &entry);
}

const char *trace_name(const struct trace *trace, uint32_t id)
{
	return g_array_index(trace->names.entries, const char *, id);
}

uint32_t trace_name_count(const struct trace *trace)
{
	return trace->names.entries->len;
}

json_t *trace_notes(const struct trace *trace)
{
	return trace->notes;
}

void trace_warn(struct trace *trace, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	if (!g_ptr_array_find_with_equal_func(trace->warnings, text, g_str_equal, NULL))
		g_ptr_array_add(trace->warnings, g_steal_pointer(&text));
}

const GPtrArray *trace_warnings(const struct trace *trace)
{
	return trace->warnings;
}
