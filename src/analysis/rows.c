#include "analysis/rows.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct keyed_row {
	json_t *row;
	const char *text;
	uint64_t magnitude;
};

static int compare_rows(const void *a, const void *b)
{
	const struct keyed_row *left = a, *right = b;
	if (left->magnitude != right->magnitude)
		return left->magnitude > right->magnitude ? -1 : 1;
	return strcmp(left->text, right->text);
}

void rows_sort(json_t *rows, const char *key)
{
	g_autoptr(GArray) keyed = g_array_new(false, false, sizeof(struct keyed_row));
	size_t i;
	json_t *row;
	json_array_foreach(rows, i, row) {
		struct keyed_row entry = { json_incref(row), field_text(row, key),
					   llabs(json_integer_value(json_object_get(row, key))) };
		g_array_append_val(keyed, entry);
	}
	g_array_sort(keyed, compare_rows);
	for (i = 0; i < keyed->len; i++)
		json_array_set_new(rows, i, g_array_index(keyed, struct keyed_row, i).row);
}

static const char *const sums[] = { "calls", "total_ns", "self_ns" };
static const char *const quantiles[] = { "p50_ns", "p99_ns", "p999_ns", "max_ns" };

// The modules that both have. Another, such as a program built under a second name, is left out
// of the keys, so that its functions pair up by name.
static json_t *common_modules(const json_t *rows, const json_t *other_rows)
{
	g_autoptr(json_t) first = json_object();
	json_t *both = json_object(), *row;
	size_t i;
	json_array_foreach(rows, i, row)
		json_object_set(first, field_text(row, "module"), json_true());
	json_array_foreach(other_rows, i, row) {
		if (json_object_get(first, field_text(row, "module")))
			json_object_set(both, field_text(row, "module"), json_true());
	}
	return both;
}

static uint64_t figure(const json_t *pair, const char *prefix, const char *name)
{
	g_autofree char *key = g_strconcat(prefix, name, NULL);
	return field_count(pair, key);
}

static void set_figure(json_t *pair, const char *prefix, const char *name, json_int_t value)
{
	g_autofree char *key = g_strconcat(prefix, name, NULL);
	json_object_set_new(pair, key, json_integer(value));
}

// Functions that share a name add up; their quantiles are those of the busier.
static void add_side(json_t *pair, const char *prefix, const json_t *row)
{
	if (field_count(row, "calls") >= figure(pair, prefix, "calls")) {
		for (size_t k = 0; k < G_N_ELEMENTS(quantiles); k++)
			set_figure(pair, prefix, quantiles[k], field_count(row, quantiles[k]));
	}
	for (size_t k = 0; k < G_N_ELEMENTS(sums); k++)
		set_figure(
			pair, prefix, sums[k],
			MIN(figure(pair, prefix, sums[k]) + field_count(row, sums[k]), INT64_MAX));
}

static void add_rows(json_t *pairs, const json_t *modules, const char *prefix, const json_t *rows)
{
	size_t i;
	json_t *row;
	json_array_foreach(rows, i, row) {
		const char *name = field_text(row, "name"), *module = field_text(row, "module");
		g_autofree char *key = g_strconcat(
			name, "\n", json_object_get(modules, module) ? module : "", NULL);
		json_t *pair = json_object_get(pairs, key);
		if (!pair) {
			pair = json_pack("{ss ss}", "name", name, "module", module);
			json_object_set_new(pairs, key, pair);
			add_side(pair, "", NULL);
			add_side(pair, "other_", NULL);
		}
		add_side(pair, prefix, row);
	}
}

static void set_changes(json_t *pair, const char *const *names, size_t count)
{
	for (size_t k = 0; k < count; k++)
		set_figure(pair, "change_", names[k],
			   figure(pair, "", names[k]) - figure(pair, "other_", names[k]));
}

json_t *rows_diff(const json_t *rows, const json_t *other_rows)
{
	g_autoptr(json_t) modules = common_modules(rows, other_rows);
	g_autoptr(json_t) pairs = json_object();
	add_rows(pairs, modules, "", rows);
	add_rows(pairs, modules, "other_", other_rows);
	json_t *diff = json_array(), *pair;
	const char *key;
	json_object_foreach(pairs, key, pair) {
		set_changes(pair, sums, G_N_ELEMENTS(sums));
		set_changes(pair, quantiles, G_N_ELEMENTS(quantiles));
		json_array_append(diff, pair);
	}
	rows_sort(diff, "change_self_ns");
	return diff;
}
