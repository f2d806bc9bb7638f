#include "analysis/sched_rows.h"

#include "trace/event.h"

struct keyed_row {
	json_int_t key;
	json_t *row;
};

json_t *sched_row_of_thread(const struct trace *trace, uint32_t thread)
{
	if (thread == NO_THREAD)
		return json_null();
	const struct trace_thread *entry = trace_thread(trace, thread);
	return json_pack("{si si so}", "pid", entry->pid, "tid", entry->tid, "name",
			 text_json(entry->name));
}

static int larger_first(const void *left, const void *right)
{
	const struct keyed_row *a = left, *b = right;
	return (a->key < b->key) - (a->key > b->key);
}

void sched_rows_sort(json_t *rows, const char *key)
{
	g_autoptr(GArray) keyed = g_array_new(false, false, sizeof(struct keyed_row));
	for (size_t i = 0; i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);
		struct keyed_row entry = { json_integer_value(json_object_get(row, key)),
					   json_incref(row) };
		g_array_append_val(keyed, entry);
	}
	g_array_sort(keyed, larger_first);
	for (size_t i = 0; i < keyed->len; i++)
		json_array_set_new(rows, i, g_array_index(keyed, struct keyed_row, i).row);
}
