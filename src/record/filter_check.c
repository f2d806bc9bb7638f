#include "record/filter_check.h"

#include <string.h>

#include "record/filter.h"

struct presence {
	size_t found, skipped;
};

static struct presence look_for(const struct watch *watch, const struct survey *survey,
				char *const *skip)
{
	struct presence presence = { 0 };
	g_autoptr(selection_t) selection = selection_new(NULL, skip, NULL);
	for (size_t i = 0; i < survey->modules->len; i++) {
		struct module *module = survey->modules->pdata[i];
		g_autoptr(GArray) places = watch_resolve(watch, module, false);
		if (!places->len)
			continue;
		size_t count;
		const struct module_function *functions = module_functions(module, &count);
		g_autofree bool *selected = selection_apply(selection, module);
		presence.found += places->len;
		for (size_t j = 0; j < places->len; j++)
			presence.skipped +=
				!selected[g_array_index(places, struct watch_place, j).function -
					  functions];
	}
	return presence;
}

struct check {
	const struct recording_options *options;
	const struct survey *survey;
	struct outbox *outbox;
	GStrvBuilder *needed;
};

// One that is `optional` may be missing, which `found` then tells.
static bool check_function(const struct check *check, const char *name, bool optional, bool *found,
			   GError **error)
{
	g_autofree char *text = g_strdup(name);
	g_autoptr(pattern_t) pattern = pattern_new(name, false, NULL);
	struct watch watch = { .kind = WATCH_FUNCTION, .text = text, .pattern = pattern };
	struct presence presence = look_for(&watch, check->survey, check->options->sources.skip);
	if (presence.skipped && presence.skipped == presence.found &&
	    strcmp(check->options->source, "calls") == 0)
		return fail_with(error, ERROR_USAGE,
				 "it needs the calls of %s, which --skip leaves out", name);
	bool is_possible = presence.found || !check->survey->modules->len;
	*found |= is_possible;
	if (is_possible || !optional)
		g_strv_builder_add(check->needed, name);
	return is_possible || optional ||
	       survey_accept_miss(check->survey, &watch, check->options->program, check->outbox,
				  error);
}

static bool check_name(const struct check *check, const char *name, GError **error)
{
	if (check->survey->is_script)
		outbox_report(check->outbox, REPORT_WARNING,
			      "'%s' of --filter cannot be checked before a script runs", name);
	g_autoptr(pattern_t) pattern = pattern_new(name, false, NULL);
	bool found = false;
	if (!filter_means_marks(pattern))
		return check_function(check, name, false, &found, error);
	for (const char *const *mark = filter_marks; *mark; mark++)
		if (!check_function(check, *mark, true, &found, error))
			return false;
	return found ||
	       fail_with(error, ERROR_FAILED, "'.' needs %s or %s, and the program has neither",
			 filter_marks[0], filter_marks[1]);
}

char **filter_check(const struct recording_options *options, const struct survey *survey,
		    struct outbox *outbox, GError **error)
{
	if (strcmp(options->source, "sample") == 0) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_USAGE,
			"--filter needs calls, which samples do not show; use --source calls or pt");
		return NULL;
	}
	g_auto(GStrv) names = filter_names(options->filter, error);
	g_autoptr(GStrvBuilder) needed = g_strv_builder_new();
	struct check check = { options, survey, outbox, needed };
	if (names && check_name(&check, names[0], error) && check_name(&check, names[1], error))
		return g_strv_builder_end(needed);
	g_prefix_error(error, "--filter: ");
	return NULL;
}
