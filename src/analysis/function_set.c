#include "analysis/function_set.h"

#include "symbols/pattern.h"

struct function_set {
	const struct trace *trace;
	char *name;
	struct pattern *pattern;
	GArray *flags;
	bool any;
};

struct function_set *function_set_new(const struct trace *trace, const char *name, GError **error)
{
	struct pattern *pattern = pattern_new(name, false, error);
	if (!pattern)
		return NULL;
	struct function_set *set = g_new(struct function_set, 1);
	*set = (struct function_set){ trace, g_strdup(name), pattern,
				      g_array_new(false, false, sizeof(bool)), false };
	return set;
}

void function_set_free(struct function_set *set)
{
	if (!set)
		return;
	g_free(set->name);
	pattern_free(set->pattern);
	g_array_unref(set->flags);
	g_free(set);
}

const bool *function_set_flags(struct function_set *set)
{
	while (set->flags->len < trace_function_count(set->trace)) {
		bool matches =
			pattern_match(set->pattern, trace_function(set->trace, set->flags->len)) !=
			MATCH_NONE;
		set->any |= matches;
		g_array_append_val(set->flags, matches);
	}
	return (const bool *)set->flags->data;
}

bool function_set_check(struct function_set *set, GError **error)
{
	function_set_flags(set);
	if (set->any)
		return true;
	uint32_t count = trace_function_count(set->trace);
	g_autofree const char **names = g_new0(const char *, count + 1);
	for (uint32_t id = 0; id < count; id++)
		names[id] = trace_function(set->trace, id)->name;
	const char *wanted = pattern_name(set->pattern);
	g_autofree char *near = wanted ? text_suggest(wanted, names, 5) : NULL;
	if (near)
		return fail_with(error, ERROR_FAILED,
				 "no function in the trace is called '%s'; did you mean %s?",
				 set->name, near);
	return fail_with(
		error, ERROR_FAILED,
		"no function in the trace is called '%s'; it may have been inlined or not have run. `rearview report --top 0` lists them all",
		set->name);
}
