#include "perf/sexp.h"

#include <string.h>

#define BLANKS " \t\r\n"

enum {
	MAX_NESTING = 32
};

static void skip_blanks(const char **at)
{
	*at += strspn(*at, BLANKS);
	while (**at == ';') {
		*at += strcspn(*at, "\n");
		*at += strspn(*at, BLANKS);
	}
}

static json_t *parse_quoted(const char **at)
{
	g_autoptr(GString) atom = g_string_new("");
	for (++*at; **at && **at != '"'; ++*at) {
		char c = **at;
		if (c == '\\' && strspn(*at + 1, "0123456789") >= 3) {
			c = ((*at)[1] - '0') * 100 + ((*at)[2] - '0') * 10 + (*at)[3] - '0';
			*at += 3;
		} else if (c == '\\' && (*at)[1]) {
			c = *++*at;
			c = c == 'n' ? '\n' : c == 't' ? '\t' : c;
		}
		g_string_append_c(atom, c);
	}
	if (!**at)
		return NULL;
	++*at;
	return json_string_nocheck(atom->str);
}

static json_t *parse_expression(const char **at, int nesting)
{
	skip_blanks(at);
	if (**at == '"')
		return parse_quoted(at);
	if (**at != '(') {
		size_t length = strcspn(*at, BLANKS "()\";");
		*at += length;
		return length ? json_stringn_nocheck(*at - length, length) : NULL;
	}
	g_autoptr(json_t) list = json_array();
	++*at;
	for (skip_blanks(at); **at != ')'; skip_blanks(at)) {
		json_t *item = nesting < MAX_NESTING ? parse_expression(at, nesting + 1) : NULL;
		if (!item)
			return NULL;
		json_array_append_new(list, item);
	}
	++*at;
	return g_steal_pointer(&list);
}

json_t *sexp_parse(const char *text, GError **error)
{
	const char *at = text;
	g_autoptr(json_t) expression = parse_expression(&at, 0);
	skip_blanks(&at);
	if (expression && !*at)
		return g_steal_pointer(&expression);
	g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED, "malformed S-expression at byte %td",
		    at - text);
	return NULL;
}

const char *sexp_field(const json_t *record, const char *name)
{
	for (size_t i = 0; i < json_array_size(record); i++) {
		const json_t *pair = json_array_get(record, i);
		if (!g_strcmp0(json_string_value(json_array_get(pair, 0)), name))
			return json_string_value(json_array_get(pair, 1));
	}
	return NULL;
}
