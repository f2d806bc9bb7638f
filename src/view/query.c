#include "view/query.h"

#include <inttypes.h>

struct query {
	GHashTable *values;
	GError *error;
};

#define query_fault(query, ...)                                                           \
	g_set_error((query)->error ? NULL : &(query)->error, REARVIEW_ERROR, ERROR_USAGE, \
		    __VA_ARGS__)

struct query *query_new(const char *text)
{
	struct query *query = g_new0(struct query, 1);
	query->values = g_uri_parse_params(text ? text : "", -1, "&", G_URI_PARAMS_WWW_FORM, NULL);
	if (!query->values) {
		query->values = g_hash_table_new(g_str_hash, g_str_equal);
		query_fault(query, "the parameters are not NAME=VALUE pairs in UTF-8");
	}
	return query;
}

void query_free(struct query *query)
{
	if (!query)
		return;
	g_hash_table_unref(query->values);
	g_clear_error(&query->error);
	g_free(query);
}

bool query_has(const struct query *query, const char *name)
{
	return g_hash_table_contains(query->values, name);
}

const char *query_text(struct query *query, const char *name)
{
	const char *text = g_hash_table_lookup(query->values, name);
	if (!text)
		query_fault(query, "the parameter `%s` is missing", name);
	return text ? text : "";
}

static uint64_t parse_number(struct query *query, const char *name, const char *text,
			     uint64_t limit)
{
	guint64 number = 0;
	if (limit && g_ascii_string_to_unsigned(text, 10, 0, limit - 1, &number, NULL))
		return number;
	query_fault(query, "`%s` takes whole numbers below %" PRIu64, name, limit);
	return 0;
}

uint64_t query_number(struct query *query, const char *name, uint64_t limit)
{
	return parse_number(query, name, query_text(query, name), limit);
}

GArray *query_numbers(struct query *query, const char *name, uint32_t limit)
{
	g_auto(GStrv) parts = g_strsplit(query_text(query, name), ",", -1);
	GArray *numbers = g_array_new(false, false, sizeof(uint32_t));
	for (char **part = parts; *part; part++) {
		uint32_t number = parse_number(query, name, *part, limit);
		g_array_append_val(numbers, number);
	}
	return numbers;
}

unsigned query_choice(struct query *query, const char *name, const char *const *choices)
{
	const char *text = query_text(query, name);
	for (unsigned i = 0; choices[i]; i++)
		if (g_str_equal(text, choices[i]))
			return i;
	g_autofree char *list = g_strjoinv(", ", (char **)choices);
	query_fault(query, "`%s` is one of: %s", name, list);
	return 0;
}

bool query_check(const struct query *query, GError **error)
{
	if (query->error)
		g_propagate_error(error, g_error_copy(query->error));
	return !query->error;
}
