#include "record/survey.h"

#include <string.h>

#include "source/place_check.h"
#include "symbols/lines.h"
#include "target/proc.h"

#define USUAL_LOADER "/lib64/ld-linux-x86-64.so.2"

enum {
	MOST_MATCHES_SHOWN = 8
};

// Takes over the reference.
static void add_module(struct survey *survey, struct module *module, bool is_main)
{
	if (!module)
		return;
	if (is_main && !g_ptr_array_find(survey->programs, module, NULL))
		g_ptr_array_add(survey->programs, module);
	if (g_ptr_array_find(survey->modules, module, NULL))
		module_unref(module);
	else
		g_ptr_array_add(survey->modules, module);
}

static void add_process(struct survey *survey, pid_t pid, const struct source_options *options)
{
	add_module(survey, module_open_program(pid, options->search, NULL), true);
	g_autoptr(GArray) maps = maps_read(pid, NULL);
	for (size_t i = 0; maps && i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		if (mapping_is_code(mapping))
			add_module(survey, module_open_mapping(pid, mapping, options->search, NULL),
				   false);
	}
}

// A file may name any program as its loader.
static bool is_installed_loader(const char *loader)
{
	g_autofree char *real = realpath(loader, NULL);
	g_autofree char *name = g_path_get_basename(loader);
	return real && g_str_has_prefix(name, "ld") &&
	       (g_str_has_prefix(real, "/lib") || g_str_has_prefix(real, "/usr/lib"));
}

// Only the loader knows for sure where it would find each library. Asked this way, as ldd asks
// it, it runs none of their code. A line is "\tNAME => PATH (0xADDRESS)" or "\tPATH (0xADDRESS)".
static void add_libraries(struct survey *survey, const char *loader, const char *path,
			  const struct module_search *search)
{
	g_autofree char *real = realpath(path, NULL);
	const char *words[] = { loader, "--list", real, NULL };
	g_autofree char *listing = NULL;
	if (!g_spawn_sync(NULL, (char **)words, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL,
			  &listing, NULL, NULL, NULL))
		return;
	g_auto(GStrv) lines = g_strsplit(listing, "\n", -1);
	for (char **line = lines; *line; line++) {
		char *arrow = strstr(*line, " => "), *end = g_strrstr(*line, " (0x");
		char *file = arrow ? arrow + strlen(" => ") : *line + strspn(*line, " \t");
		if (!end || end < file)
			continue;
		*end = '\0';
		add_module(survey, module_open(file, search, NULL), false);
	}
}

struct survey *survey_new(const struct recording_options *options, const char *path, bool will_run)
{
	struct survey *survey = g_new0(struct survey, 1);
	survey->modules = g_ptr_array_new_with_free_func((GDestroyNotify)module_unref);
	survey->programs = g_ptr_array_new();
	for (size_t i = 0; i < options->pid_count && !path; i++) {
		g_autoptr(GArray) family =
			proc_family(options->pids[i], options->sources.no_children);
		for (size_t j = 0; j < family->len; j++)
			add_process(survey, proc_live_id(g_array_index(family, pid_t, j)),
				    &options->sources);
	}
	struct module *program = path ? module_open(path, options->sources.search, NULL) : NULL;
	survey->is_script = path && !program;
	if (program) {
		g_autofree char *alias = g_path_get_basename(options->program[0]);
		module_add_alias(program, alias);
		add_module(survey, program, true);
		const char *loader = module_info(program)->interpreter;
		if (loader && !will_run && !is_installed_loader(loader))
			loader = USUAL_LOADER;
		if (loader)
			add_libraries(survey, loader, path, options->sources.search);
	}
	return survey;
}

void survey_free(struct survey *survey)
{
	if (!survey)
		return;
	g_ptr_array_unref(survey->programs);
	g_ptr_array_unref(survey->modules);
	g_free(survey);
}

static void describe_place(GString *text, const struct watch *watch, struct module *module,
			   const struct watch_place *place)
{
	const char *name = module_function_name(module, place->function);
	g_string_append_printf(text, "%s%s", text->len ? ", " : "", name);
	if (watch->kind != WATCH_FUNCTION)
		g_string_append_printf(text, "+0x%lx", place->address - place->function->address);
	g_string_append_printf(text, " in %s%s", module_info(module)->name,
			       place->match == MATCH_ASYNC ? " (async: timed for each poll)" : "");
}

// Says what the watch matches, and how many places that is.
static bool report_matches(const struct survey *survey, const struct watch *watch,
			   struct outbox *outbox, size_t *found, GError **error)
{
	g_autoptr(GString) text = g_string_new(NULL);
	size_t count = 0;
	for (size_t i = 0; i < survey->modules->len; i++) {
		struct module *module = survey->modules->pdata[i];
		g_autoptr(GArray) places = watch_resolve(
			watch, module, g_ptr_array_find(survey->programs, module, NULL));
		for (size_t j = 0; j < places->len; j++) {
			const struct watch_place *place =
				&g_array_index(places, struct watch_place, j);
			if (!place_check(watch, module, place, error))
				return false;
			if (count++ < MOST_MATCHES_SHOWN)
				describe_place(text, watch, module, place);
		}
	}
	if (count > MOST_MATCHES_SHOWN)
		g_string_append_printf(text, " and %zu more", count - MOST_MATCHES_SHOWN);
	if (count)
		outbox_report(outbox, REPORT_NOTICE, "watching %s", text->str);
	*found = count;
	return true;
}

// ERROR_GONE says that the watch's module is not loaded.
static void explain_miss(const struct survey *survey, const struct watch *watch, GError **error)
{
	struct module *const *modules = (struct module *const *)survey->modules->pdata;
	if (watch->pattern) {
		pattern_explain_miss(watch->pattern, modules, survey->modules->len, error);
		return;
	}
	g_autoptr(GString) loaded = g_string_new(NULL);
	bool is_loaded = !watch->module, has_dwarf = false;
	for (size_t i = 0; i < survey->modules->len; i++) {
		g_string_append_printf(loaded, "%s%s", i ? ", " : "",
				       module_info(modules[i])->name);
		if (watch->module ? module_is_named(modules[i], watch->module) :
				    g_ptr_array_find(survey->programs, modules[i], NULL)) {
			is_loaded = true;
			has_dwarf |= watch->kind == WATCH_LINE && module_has_dwarf(modules[i]);
		}
	}
	if (!is_loaded)
		g_set_error(error, REARVIEW_ERROR, ERROR_GONE,
			    "no module named '%s' is loaded; these are: %s", watch->module,
			    loaded->str);
	else if (watch->kind == WATCH_ADDRESS)
		g_set_error(
			error, REARVIEW_ERROR, ERROR_FAILED,
			"no function holds the address 0x%lx; give it as objdump or nm shows it, with @MODULE for a library",
			watch->address);
	else
		g_set_error(
			error, REARVIEW_ERROR, ERROR_FAILED, "there is no code at %s:%u; %s",
			watch->file, watch->line,
			has_dwarf ?
				"check the file's name, and that the line is in a function" :
				"lines need debug information: build with -g, or use --debug-dir");
}

bool survey_accept_miss(const struct survey *survey, const struct watch *watch, bool will_start,
			struct outbox *outbox, GError **error)
{
	g_autoptr(GError) miss = NULL;
	explain_miss(survey, watch, &miss);
	if (error_is(miss, ERROR_GONE)) {
		outbox_report(outbox, REPORT_WARNING, "%s. '%s' is watched once it is loaded",
			      miss->message, watch->text);
		return true;
	}
	bool names_module = watch->pattern ? pattern_module(watch->pattern) : watch->module;
	if (names_module || !will_start || watch->kind == WATCH_ADDRESS)
		return fail_with(error, ERROR_FAILED, "%s", miss->message);
	return fail_with(
		error, ERROR_FAILED,
		"%s\nIf it is in a plug-in, or in a program that this one starts, write %s@FILE with that file's name.",
		miss->message, watch->text);
}

// Whether an optional watch names a module that is yet to be loaded.
static bool is_awaited(const struct survey *survey, const struct watch *watch)
{
	for (size_t i = 0; i < survey->modules->len; i++)
		if (pattern_allows_module(watch->pattern, survey->modules->pdata[i]))
			return false;
	return true;
}

bool survey_check(const struct survey *survey, const struct triggers *triggers, bool will_start,
		  struct outbox *outbox, GError **error)
{
	size_t optional = 0, optional_found = 0;
	const char *awaited = NULL;
	for (size_t i = 0; i < triggers->watches->len; i++) {
		const struct watch *watch = triggers->watches->pdata[i];
		if (watch->kind == WATCH_SIGNAL)
			continue;
		if (survey->is_script && !watch->optional)
			outbox_report(
				outbox, REPORT_WARNING,
				"'%s' cannot be checked before a script runs; it is watched in every program that has it",
				watch->text);
		if (!survey->modules->len)
			continue;
		size_t found;
		if (!report_matches(survey, watch, outbox, &found, error))
			return false;
		optional += watch->optional;
		optional_found += watch->optional && found;
		if (watch->optional && is_awaited(survey, watch))
			awaited = pattern_module(watch->pattern);
		if (!found && !watch->optional &&
		    !survey_accept_miss(survey, watch, will_start, outbox, error))
			return false;
	}
	if (awaited)
		outbox_report(outbox, REPORT_WARNING,
			      "no module named '%s' is loaded. Its marks are watched once it is",
			      awaited);
	return !optional || optional_found || awaited ||
	       fail_with(
		       error, ERROR_FAILED,
		       "the trigger '.' needs magic_trace_stop_indicator or the marks of rearview.h, and the program has neither; for those of a plug-in, write .@FILE");
}
