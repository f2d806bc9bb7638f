// The functions that --only and --skip leave.
#include <stdatomic.h>

#include "symbols/pattern.h"

struct rule {
	char *text;
	struct pattern *pattern;
	bool skips;
	atomic_bool used;
};

struct selection {
	GPtrArray *rules; // Those of --only first.
	bool has_only;
};

static void rule_free(void *data)
{
	struct rule *rule = data;
	g_free(rule->text);
	pattern_free(rule->pattern);
	g_free(rule);
}

static bool add_rules(struct selection *selection, char *const *texts, bool skips, GError **error)
{
	for (; texts && *texts; texts++) {
		struct rule *rule = g_new0(struct rule, 1);
		g_ptr_array_add(selection->rules, rule);
		rule->text = g_strdup(*texts);
		rule->skips = skips;
		rule->pattern = pattern_new(*texts, true, error);
		if (!rule->pattern)
			return false;
	}
	return true;
}

struct selection *selection_new(char *const *only, char *const *skip, GError **error)
{
	g_autoptr(selection_t) selection = g_new0(struct selection, 1);
	selection->rules = g_ptr_array_new_with_free_func(rule_free);
	selection->has_only = only && *only;
	if (!add_rules(selection, only, false, error) || !add_rules(selection, skip, true, error))
		return NULL;
	return g_steal_pointer(&selection);
}

void selection_free(struct selection *selection)
{
	if (!selection)
		return;
	g_ptr_array_unref(selection->rules);
	g_free(selection);
}

bool selection_allows_module(const struct selection *selection, struct module *module)
{
	bool allowed = !selection->has_only;
	for (size_t i = 0; i < selection->rules->len; i++) {
		const struct rule *rule = selection->rules->pdata[i];
		if (pattern_allows_module(rule->pattern, module) &&
		    (!rule->skips || !pattern_name(rule->pattern)))
			allowed = !rule->skips;
	}
	return allowed;
}

bool *selection_apply(struct selection *selection, struct module *module)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	bool *selected = g_new(bool, count + 1);
	memset(selected, !selection->has_only, count);
	for (size_t i = 0; i < selection->rules->len; i++) {
		struct rule *rule = selection->rules->pdata[i];
		g_autoptr(GArray) matches = pattern_find(rule->pattern, module);
		for (size_t m = 0; m < matches->len; m++)
			selected[g_array_index(matches, struct match, m).function - functions] =
				!rule->skips;
		if (matches->len)
			rule->used = true;
	}
	return selected;
}

char *selection_unmatched(const struct selection *selection)
{
	GString *list = g_string_new(NULL);
	for (size_t i = 0; i < selection->rules->len; i++) {
		const struct rule *rule = selection->rules->pdata[i];
		if (!rule->skips && !rule->used)
			g_string_append_printf(list, "%s%s", list->len ? ", " : "", rule->text);
	}
	return g_string_free(list, !list->len);
}
