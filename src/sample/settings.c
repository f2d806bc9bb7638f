#include "sample/settings.h"

#include "base/clock.h"

static const char *text_of(const json_t *extra, const char *key)
{
	return json_string_value(json_object_get(extra, key));
}

static bool is_set(const json_t *extra, const char *key)
{
	return json_is_true(json_object_get(extra, key));
}

static bool parse_resolution(const char *text, uint64_t *period_ns, GError **error)
{
	g_autoptr(GRegex) form =
		g_regex_new("^\\s*\\(\\s*sample\\s*\\(\\s*freq\\s+(\\d{1,9})\\s*\\)\\s*\\)\\s*$",
			    G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	uint64_t rate = 0;
	if (g_ascii_strcasecmp(text, "low") == 0) {
		rate = 1000;
	} else if (g_ascii_strcasecmp(text, "normal") == 0) {
		rate = 10000;
	} else if (g_ascii_strcasecmp(text, "high") == 0) {
		rate = NS_PER_S / LEAST_PERIOD_NS;
	} else if (g_regex_match(form, text, 0, &match)) {
		g_autofree char *digits = g_match_info_fetch(match, 1);
		rate = g_ascii_strtoull(digits, NULL, 10);
	}
	if (!rate)
		return fail_with(
			error, ERROR_USAGE,
			"--timer-resolution '%s' is no rate of sampling; write Low, Normal, High or '(Sample (freq 5000))'",
			text);
	*period_ns = MAX(NS_PER_S / rate, LEAST_PERIOD_NS);
	return true;
}

static bool parse_callgraph(const char *text, enum callgraph_mode *mode, GError **error)
{
	g_autofree char *word = g_ascii_strdown(text + strspn(text, "( "), -1);
	word[strcspn(word, "() ")] = '\0';
	g_strdelimit(word, "_", '-');
	if (strcmp(word, "dwarf") == 0)
		*mode = CALLGRAPH_DWARF;
	else if (g_strv_contains((const char *[]){ "fp", "frame-pointers", NULL }, word))
		*mode = CALLGRAPH_FRAME_POINTER;
	else if (g_strv_contains(
			 (const char *[]){ "lbr", "lbr-no-stitch", "last-branch-record", NULL },
			 word))
		*mode = CALLGRAPH_BRANCH_RECORD;
	else
		return fail_with(
			error, ERROR_USAGE,
			"--callgraph-mode '%s' is unknown; write dwarf, fp, lbr or lbr-no-stitch",
			text);
	return true;
}

bool sample_settings_read(const struct source_options *options, struct sample_settings *settings,
			  GError **error)
{
	const json_t *extra = options->extra;
	const char *sampler = text_of(extra, "sampler");
	const char *resolution = text_of(extra, "timer-resolution");
	const char *callgraph = text_of(extra, "callgraph-mode");
	uint64_t period_ns = json_integer_value(json_object_get(extra, "period-ns"));
	*settings = (struct sample_settings){
		// magic-trace's 10 kHz costs more than a budget is likely to allow.
		.period_ns = period_ns	     ? period_ns :
			     options->budget ? NS_PER_MS :
					       100 * NS_PER_US,
		.period_chosen = period_ns || resolution,
		.wall = is_set(extra, "wall") || options->stacks_only,
		.kernel = is_set(extra, "trace-kernel-only")	? KERNEL_ONLY :
			  is_set(extra, "trace-include-kernel") ? KERNEL_REQUIRED :
			  is_set(extra, "kernel-if-allowed")	? KERNEL_IF_ALLOWED :
								  KERNEL_NONE,
	};
	if (sampler)
		settings->sampler = strcmp(sampler, "ptrace") == 0 ? SAMPLER_PTRACE : SAMPLER_PERF;
	else if (options->stacks_only)
		settings->sampler = SAMPLER_PTRACE;
	return (!resolution || parse_resolution(resolution, &settings->period_ns, error)) &&
	       (!callgraph || parse_callgraph(callgraph, &settings->callgraph, error));
}
