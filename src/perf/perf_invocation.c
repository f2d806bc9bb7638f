#include "perf/perf_invocation.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "perf/sexp.h"

#define NORMAL_TERMS "cyc=1,cyc_thresh=1,mtc_period=0"
#define MAX_RING_BYTES (UINT64_C(1) << 48)

enum {
	PAGE_BYTES = 4096
};

unsigned perf_version_parse(const char *text)
{
	char *end;
	unsigned major = g_ascii_strtoull(text + strcspn(text, "0123456789"), &end, 10);
	return *end == '.' ? major * 1000 + g_ascii_strtoull(end + 1, NULL, 10) % 1000 : 0;
}

static bool is_atom(const json_t *value, const char *text)
{
	return json_is_string(value) && !g_ascii_strcasecmp(json_string_value(value), text);
}

// `(Custom (cyc true) (mtc_period 3) ...)`, or NULL if it is not that.
static char *custom_terms(const char *text)
{
	static const struct {
		const char *name;
		bool is_flag;
	} fields[] = {
		{ "cyc", true },	 { "cyc_thresh", false }, { "mtc", true },
		{ "mtc_period", false }, { "noretcomp", true },	  { "psb_period", false },
	};
	g_autoptr(json_t) custom = sexp_parse(text, NULL);
	if (!is_atom(json_array_get(custom, 0), "Custom"))
		return NULL;
	g_autoptr(GString) terms = g_string_new("");
	size_t used = 1;
	for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
		const char *value = sexp_field(custom, fields[i].name);
		if (!value)
			continue;
		uint64_t number = !g_ascii_strcasecmp(value, "true");
		if (fields[i].is_flag ?
			    !number && g_ascii_strcasecmp(value, "false") :
			    !g_ascii_string_to_unsigned(value, 10, 0, 15, &number, NULL))
			return NULL;
		g_string_append_printf(terms, "%s%s=%" PRIu64, used++ > 1 ? "," : "",
				       fields[i].name, number);
	}
	return used == json_array_size(custom) ? g_strdup(terms->str) : NULL;
}

static char *resolution_terms(struct perf_invocation *command, const char *resolution,
			      const struct pt_pmu *pmu, GError **error)
{
	bool high = !g_ascii_strcasecmp(resolution, "High");
	if (!g_ascii_strcasecmp(resolution, "Low"))
		return g_strdup("");
	if (!high && g_ascii_strcasecmp(resolution, "Normal")) {
		char *terms = custom_terms(resolution);
		if (!terms)
			g_set_error(
				error, REARVIEW_ERROR, ERROR_USAGE,
				"--timer-resolution is Low, Normal, High or '(Custom (cyc true) "
				"(cyc_thresh 1) (mtc true) (mtc_period 3) (noretcomp false) "
				"(psb_period 3))' with any of those fields, not '%s'",
				resolution);
		return terms;
	}
	if (pmu->counts_cycles)
		return g_strdup(high ? NORMAL_TERMS ",noretcomp=1" : NORMAL_TERMS);
	g_ptr_array_add(
		command->notices,
		g_strdup("this CPU's Intel PT cannot count cycles, so times are as coarse as "
			 "with --timer-resolution Low"));
	return g_strdup("");
}

// `((when_to_sample (Period 50)) (name Branch_misses) (precision Maximum_possible))`
static bool append_described_event(GString *events, const char *text, const char *scope)
{
	static const char *const precisions[][2] = {
		{ "Arbitrary_skid", "" },      { "Constant_skid", "p" },
		{ "Request_zero_skid", "pp" }, { "Zero_skid", "ppp" },
		{ "Maximum_possible", "P" },
	};
	g_autoptr(json_t) event = sexp_parse(text, NULL);
	const json_t *when = NULL;
	for (size_t i = 0; i < json_array_size(event); i++)
		if (is_atom(json_array_get(json_array_get(event, i), 0), "when_to_sample"))
			when = json_array_get(json_array_get(event, i), 1);
	const char *term = is_atom(json_array_get(when, 0), "Period")	 ? "period" :
			   is_atom(json_array_get(when, 0), "Frequency") ? "freq" :
									   NULL;
	const char *rate = json_string_value(json_array_get(when, 1)) ?: "";
	g_autofree char *name = g_ascii_strdown(sexp_field(event, "name") ?: "", -1);
	g_strdelimit(name, "_", '-');
	if (!term || !g_ascii_string_to_unsigned(rate, 10, 1, INT64_MAX, NULL, NULL) ||
	    !(g_str_equal(name, "branch-misses") || g_str_equal(name, "cache-misses")))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(precisions); i++) {
		if (g_ascii_strcasecmp(sexp_field(event, "precision") ?: "", precisions[i][0]))
			continue;
		g_string_append_printf(events, ",%s/%s=%s/%s%s", name, term, rate, scope,
				       precisions[i][1]);
		return true;
	}
	return false;
}

static bool append_events(GString *events, const char *list, const char *scope, GError **error)
{
	g_auto(GStrv) items = g_strsplit(list, ",", 0);
	for (char **item = items; *item; item++) {
		if (g_str_equal(*item, "branch-misses"))
			g_string_append_printf(events, ",branch-misses/period=50/%sP", scope);
		else if (g_str_equal(*item, "cache-misses"))
			g_string_append_printf(events, ",cache-misses/period=1/%sP", scope);
		else if (!append_described_event(events, *item, scope))
			return fail_with(error, ERROR_USAGE,
					 "--events lists branch-misses, cache-misses or "
					 "'((when_to_sample (Period 50)) (name Branch_misses) "
					 "(precision Maximum_possible))', not '%s'",
					 *item);
	}
	return true;
}

static uint64_t ring_pages(struct perf_invocation *command, uint64_t bytes)
{
	uint64_t pages = 1;
	while (pages * PAGE_BYTES < MIN(bytes, MAX_RING_BYTES))
		pages *= 2;
	if (pages * PAGE_BYTES != bytes)
		g_ptr_array_add(
			command->notices,
			g_strdup_printf("--snapshot-size is rounded to %s, as Intel PT needs a "
					"power of two",
					size_text(pages * PAGE_BYTES).text));
	return pages;
}

bool perf_invocation_init(struct perf_invocation *command, const char *program, unsigned version,
			  const struct pt_pmu *pmu, const struct source_options *options,
			  GError **error)
{
	const json_t *extra = options->extra;
	const char *more_events = json_string_value(json_object_get(extra, "events")) ?: "";
	const char *scope = json_is_true(json_object_get(extra, "trace-kernel-only"))	 ? "k" :
			    json_is_true(json_object_get(extra, "trace-include-kernel")) ? "uk" :
											   "u";
	bool wants_kcore = strchr(scope, 'k') && !g_getenv("MAGIC_TRACE_PERF_NO_KCORE");
	*command = (struct perf_invocation){
		.program = program,
		.version = version,
		.main_thread = options->main_thread,
		.per_thread = options->main_thread && !*more_events,
		.snapshots = !options->full_directory,
		.kcore = wants_kcore && version >= PERF_COPIES_KCORE,
		.notices = g_ptr_array_new_with_free_func(g_free),
	};
	if (wants_kcore && !command->kcore)
		g_ptr_array_add(command->notices,
				g_strdup("perf before 5.5 cannot copy the kernel's "
					 "code, so its calls will not be decoded"));
	if (command->snapshots && version < PERF_SNAPSHOTS_AT_EXIT)
		g_ptr_array_add(
			command->notices,
			g_strdup("perf before 5.4 takes no snapshot when the program ends"));
	command->pages = options->ring_bytes ? ring_pages(command, options->ring_bytes) : 0;
	const char *resolution = json_string_value(json_object_get(extra, "timer-resolution"));
	g_autofree char *terms = resolution_terms(command, resolution ?: "Normal", pmu, error);
	if (!terms)
		return false;
	GString *events = g_string_new("");
	g_string_printf(events, "intel_pt/%s/%s", terms, scope);
	bool understood = append_events(events, more_events, scope, error);
	command->events = g_string_free(events, false);
	return understood;
}

void perf_invocation_clear(struct perf_invocation *command)
{
	g_clear_pointer(&command->events, g_free);
	g_clear_pointer(&command->notices, g_ptr_array_unref);
}

char **perf_invocation_words(const struct perf_invocation *command, const char *output,
			     const GArray *pids)
{
	g_autoptr(GString) list = g_string_new("");
	for (size_t i = 0; i < pids->len; i++)
		g_string_append_printf(list, "%s%d", i ? "," : "", g_array_index(pids, pid_t, i));
	g_autofree char *events = g_strconcat("--event=", command->events, NULL);
	g_autofree char *control =
		g_strdup_printf("--control=fd:%d,%d", PERF_CONTROL_FD, PERF_ACK_FD);
	g_autofree char *pages = g_strdup_printf("-m,%" PRIu64, command->pages);

	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_strv_builder_add_many(words, command->program, "record", "-o", output, "--timestamp",
				events, NULL);
	if (command->per_thread)
		g_strv_builder_add(words, "--per-thread");
	g_strv_builder_add_many(words, command->main_thread ? "-t" : "-p", list->str, NULL);
	// Always at exit as well, since a trigger may never fire.
	if (command->snapshots)
		g_strv_builder_add(words, command->version >= PERF_SNAPSHOTS_AT_EXIT ?
						  "--snapshot=e" :
						  "--snapshot");
	if (command->version >= PERF_TAKES_COMMANDS)
		g_strv_builder_add(words, control);
	if (command->kcore)
		g_strv_builder_add(words, "--kcore");
	if (command->pages)
		g_strv_builder_add(words, pages);
	return g_strv_builder_end(words);
}
