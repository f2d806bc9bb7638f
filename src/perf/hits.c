#include "perf/hits.h"

#include <math.h>
#include <string.h>

#include "perf/sexp.h"

// A sum of parts such as `30d16h25m15.104731379s`. Whole numbers stay exact.
static bool parse_span(const char *text, uint64_t *ns)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} units[] = {
		{ "ns", 1 },
		{ "us", NS_PER_US },
		{ "ms", NS_PER_MS },
		{ "s", NS_PER_S },
		{ "m", 60 * NS_PER_S },
		{ "h", 3600 * NS_PER_S },
		{ "d", 86400 * NS_PER_S },
	};
	if (!text || !*text)
		return false;
	for (*ns = 0; *text;) {
		if (!g_ascii_isdigit(*text))
			return false;
		char *end;
		uint64_t whole = g_ascii_strtoull(text, &end, 10);
		double fraction = *end == '.' ? g_ascii_strtod(end, &end) : 0;
		size_t unit = 0;
		while (unit < G_N_ELEMENTS(units) && !g_str_has_prefix(end, units[unit].name))
			unit++;
		if (unit == G_N_ELEMENTS(units) || fraction >= 1)
			return false;
		*ns += whole * units[unit].ns + llround(fraction * units[unit].ns);
		text = end + strlen(units[unit].name);
	}
	return true;
}

static bool parse_hit(const json_t *entry, struct found_hit *hit)
{
	const json_t *fields = json_array_get(entry, 1);
	const char *tid = sexp_field(fields, "tid");
	*hit = (struct found_hit){
		.function = json_string_value(json_array_get(entry, 0)),
		.value = g_ascii_strtoll(sexp_field(fields, "passed_val") ?: "0", NULL, 10),
		.tid = g_ascii_strtoll(tid ?: "0", NULL, 10),
	};
	// Unless the trigger is the stop indicator, this is whatever a register held.
	if (g_strcmp0(hit->function, "magic_trace_stop_indicator") ||
	    !parse_span(sexp_field(fields, "passed_timestamp"), &hit->passed_ns))
		hit->passed_ns = 0;
	return hit->function && tid && parse_span(sexp_field(fields, "timestamp"), &hit->time_ns);
}

// Steps over lines that stand above the list.
static const char *skip_heading(const char *text)
{
	size_t size = strlen(text);
	for (size_t at = text_mark_length(text, size), next; at < size; at += next) {
		if (text[at + strspn(text + at, " \t")] == '(')
			return text + at;
		text_line_length(text + at, size - at, &next);
	}
	return text;
}

bool hits_parse(const char *text, struct findings *findings, GError **error)
{
	g_autoptr(json_t) list = sexp_parse(skip_heading(text), error);
	if (!list)
		return false;
	size_t count = json_array_size(list);
	g_autofree struct found_hit *hits = g_new(struct found_hit, count);
	for (size_t i = 0; i < count; i++)
		if (!parse_hit(json_array_get(list, i), &hits[i]))
			return fail_with(error, ERROR_DAMAGED,
					 "hit %zu lacks its function, thread or time", i + 1);
	while (count--)
		findings_add_hit(findings, &hits[count]);
	return json_is_array(list) || fail_with(error, ERROR_DAMAGED, "it is no list of hits");
}
