#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "calls/plan.h"
#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/recorder.h"
#include "cli/standard_output.h"
#include "cli/table.h"
#include "record/survey.h"
#include "symbols/pattern.h"
#include "target/proc.h"
#include "trace/json_fields.h"

struct settings {
	struct pid_list pids;
	struct module_search search;
	bool json, all;
};

static const struct option_group own_options = {
	"Options",
	(const struct option_spec[]){
		{ "pid", 'p', OPTION_PIDS, offsetof(struct settings, pids), "PID[,PID...]",
		  .help = "List the functions of these running processes" },
		{ "all", .type = OPTION_FLAG, .offset = offsetof(struct settings, all),
		  .help = "Also list cold parts and linkage stubs, which are no functions" },
		{ 0 } },
};

static const struct {
	const char *name, *key;
	enum ui_style style;
} states[] = {
	[PLAN_TRACED] = { "traced", "traced", UI_GREEN },
	[PLAN_ENTRY_ONLY] = { "entry-only", "entry_only", UI_YELLOW },
	[PLAN_SKIPPED] = { "skipped", "skipped", UI_RED },
	[PLAN_EXCLUDED] = { "excluded", "excluded", UI_DIM },
	[PLAN_PART] = { "part", "parts", UI_DIM },
};

struct listing {
	const struct settings *settings;
	struct table *table; // Without it, `functions` is filled.
	json_t *functions, *modules;
	size_t matched, selected, traced;
};

static void add_row(struct listing *listing, struct module *module,
		    const struct module_function *functions, size_t index,
		    struct plan_function verdict)
{
	const struct module_function *function = &functions[index];
	const char *name = module_function_name(module, function);
	if (listing->table) {
		table_cell(listing->table, "%s", states[verdict.state].name);
		table_style(listing->table, states[verdict.state].style);
		table_cell(listing->table, "%s", module_info(module)->name);
		table_cell(listing->table, "0x%" PRIx64, function->address);
		table_cell(listing->table, "%s%s%s", name, verdict.reason ? "  -- " : "",
			   verdict.reason ? verdict.reason : "");
		return;
	}
	const char *owner = verdict.owner == index ?
				    NULL :
				    module_function_name(module, &functions[verdict.owner]);
	json_array_append_new(
		listing->functions,
		json_pack("{s:o, s:o?, s:o, s:I, s:I, s:s, s:s?, s:o*}", "name", text_json(name),
			  "symbol", function->symbol ? text_json(function->symbol) : NULL, "module",
			  text_json(module_info(module)->name), "address",
			  (json_int_t)function->address, "size", (json_int_t)function->size,
			  "state", states[verdict.state].name, "reason", verdict.reason, "owner",
			  owner ? text_json(owner) : NULL));
}

static void add_module(struct listing *listing, struct module *module, const struct plan *plan,
		       const size_t *counts)
{
	size_t selected = counts[PLAN_TRACED] + counts[PLAN_ENTRY_ONLY] + counts[PLAN_SKIPPED];
	json_t *row = json_pack("{s:o, s:o, s:s?, s:b, s:I}", "name",
				text_json(module_info(module)->name), "path",
				text_json(module_info(module)->path), "refusal", plan_refusal(plan),
				"uses_gs", plan_uses_gs(plan), "functions", (json_int_t)selected);
	for (size_t i = 0; i < G_N_ELEMENTS(states); i++)
		json_object_set_new(row, states[i].key, json_integer(counts[i]));
	json_array_append_new(listing->modules, row);
	listing->selected += selected;
	listing->traced += counts[PLAN_TRACED];
}

static void list_module(struct listing *listing, struct module *module,
			const struct pattern *pattern)
{
	g_autoptr(GArray) matches = pattern ? pattern_find(pattern, module) : NULL;
	if (matches && !matches->len)
		return;
	size_t count, counts[G_N_ELEMENTS(states)] = { 0 };
	const struct module_function *functions = module_functions(module, &count);
	g_autoptr(plan_t) plan = plan_load(module, NULL);
	for (size_t i = 0; i < (matches ? matches->len : count); i++) {
		size_t index = i;
		if (matches)
			index = g_array_index(matches, struct match, i).function - functions;
		struct plan_function verdict = plan_function(plan, index);
		counts[verdict.state]++;
		listing->matched++;
		if (verdict.state != PLAN_PART || listing->settings->all)
			add_row(listing, module, functions, index, verdict);
	}
	add_module(listing, module, plan, counts);
}

static void print_summary(const json_t *module)
{
	const char *name = field_text(module, "name");
	size_t selected = field_count(module, "functions"), traced = field_count(module, "traced");
	if (json_is_true(json_object_get(module, "uses_gs")))
		ui_warn("%s uses the GS register, so a process that loads it is not patched", name);
	if (!selected)
		return;
	g_autoptr(GString) rest = g_string_new(NULL);
	for (enum plan_state state = PLAN_ENTRY_ONLY; state < PLAN_PART; state++) {
		size_t count = field_count(module, states[state].key);
		if (count)
			g_string_append_printf(rest, ", %s %s", count_text(count).text,
					       states[state].name);
	}
	size_t tenths = 1000 * traced / selected;
	ui_line("%s: %s of %s functions traced (%zu.%zu%%)%s", name, count_text(traced).text,
		count_text(selected).text, tenths / 10, tenths % 10, rest->str);
}

static void print_listing(const struct listing *listing)
{
	if (!listing->table) {
		g_autoptr(json_t) all = json_pack(
			"{s:{s:I, s:I}, s:O, s:O}", "coverage", "functions",
			(json_int_t)listing->selected, "traced", (json_int_t)listing->traced,
			"modules", listing->modules, "functions", listing->functions);
		print_json(all);
		return;
	}
	table_print(listing->table, stdout);
	stdout_flush();
	for (size_t i = 0; i < json_array_size(listing->modules); i++)
		print_summary(json_array_get(listing->modules, i));
}

static struct survey *survey_program(struct recording_options *options, char **program,
				     GError **error)
{
	g_autofree char *found = g_find_program_in_path(*program);
	const char *path = found ? found : *program;
	g_autoptr(module_t) module = module_open(path, options->sources.search, error);
	options->program = program;
	return module ? survey_new(options, path, false) : NULL;
}

static struct survey *survey_processes(struct recording_options *options,
				       const struct pid_list *pids, GError **error)
{
	if (!proc_check_namespace(error))
		return NULL;
	for (size_t i = 0; i < pids->count; i++) {
		g_autoptr(module_t) module = module_open_program(proc_live_id(pids->pids[i]),
								 options->sources.search, error);
		if (!module)
			return NULL;
	}
	options->pids = pids->pids;
	options->pid_count = pids->count;
	return survey_new(options, NULL, false);
}

static bool list_functions(const struct settings *settings, const struct survey *survey,
			   const struct pattern *pattern, GError **error)
{
	g_autoptr(table_t) table =
		settings->json ? NULL : table_new("STATE", "MODULE", ">ADDRESS", "FUNCTION", NULL);
	g_autoptr(json_t) functions = json_array();
	g_autoptr(json_t) modules = json_array();
	struct listing listing = {
		.settings = settings, .table = table, .functions = functions, .modules = modules
	};
	struct module **all = (struct module **)survey->modules->pdata;
	for (size_t i = 0; i < survey->modules->len; i++) {
		if (!pattern || pattern_allows_module(pattern, all[i]))
			list_module(&listing, all[i], pattern);
	}
	if (pattern && !listing.matched) {
		pattern_explain_miss(pattern, all, survey->modules->len, error);
		return false;
	}
	print_listing(&listing);
	return true;
}

static int run(char **words)
{
	struct settings settings = { 0 };
	char **operands = command_parse(&functions_command, words, &settings);
	bool running = settings.pids.count;
	if (!running && !operands[0])
		return ui_usage("name a PROGRAM, or a process with --pid");
	if (running && operands[0] && operands[1])
		return ui_usage("name either a PROGRAM or --pid, not both");
	const char *glob = operands[running ? 0 : 1];
	g_autoptr(GError) error = NULL;
	g_autoptr(pattern_t) pattern = glob ? pattern_new(glob, true, &error) : NULL;
	if (error)
		return ui_fail(error);
	struct recording_options options = { .sources = { .search = &settings.search,
							  .no_children = true } };
	g_autoptr(survey_t) survey = running ? survey_processes(&options, &settings.pids, &error) :
					       survey_program(&options, operands, &error);
	return survey && list_functions(&settings, survey, pattern, &error) ? 0 : ui_fail(error);
}

const struct command functions_command = {
	.name = "functions",
	.usage = "[options] PROGRAM | --pid PID  [GLOB]",
	.summary = "list what can be traced or watched, and why not",
	.description =
		"Lists the functions of a program and its libraries, of a library, or of a running process. It changes nothing.\n\n"
		"A function is traced (its entry and every exit are recorded), entry-only (its end is inferred), skipped (patching it would not be safe) or excluded (it is never selected). GLOB is NAME, NAME@MODULE or @MODULE.",
	.examples = "rearview functions ./server 'handle_*'\n"
		    "rearview functions --pid 4711 @libssl --json",
	.options =
		(const struct option_use[]){ { &own_options, 0 },
					     { &json_options, offsetof(struct settings, json) },
					     { &search_options, offsetof(struct settings, search) },
					     { 0 } },
	.most_operands = 2,
	.run = run,
};
