#include "source/watch.h"

#include <elf.h>
#include <signal.h>
#include <string.h>

#include "symbols/lines.h"

char *signal_name(int number)
{
	const char *name = sigabbrev_np(number);
	if (name)
		return g_strconcat("SIG", name, NULL);
	if (number == SIGRTMIN)
		return g_strdup("SIGRTMIN");
	if (number > SIGRTMIN && number <= SIGRTMAX)
		return g_strdup_printf("SIGRTMIN+%d", number - SIGRTMIN);
	return g_strdup_printf("signal %d", number);
}

// RTMIN, RTMIN+N, RTMAX-N or RTMAX. Otherwise 0.
static int realtime_signal(const char *name)
{
	bool from_min = g_ascii_strncasecmp(name, "RTMIN", 5) == 0;
	if (!from_min && g_ascii_strncasecmp(name, "RTMAX", 5) != 0)
		return 0;
	uint64_t distance = 0;
	if (name[5] &&
	    (name[5] != (from_min ? '+' : '-') ||
	     !g_ascii_string_to_unsigned(name + 6, 10, 0, SIGRTMAX - SIGRTMIN, &distance, NULL)))
		return 0;
	return from_min ? SIGRTMIN + (int)distance : SIGRTMAX - (int)distance;
}

static bool parse_signal(struct watch *watch, const char *text, GError **error)
{
	const char *name = text + (g_ascii_strncasecmp(text, "SIG", 3) == 0 ? 3 : 0);
	int64_t number = realtime_signal(name);
	g_ascii_string_to_signed(text, 10, 1, SIGRTMAX, &number, NULL);
	for (int i = 1; i < NSIG && !number; i++)
		if (sigabbrev_np(i) && g_ascii_strcasecmp(sigabbrev_np(i), name) == 0)
			number = i;
	if (g_ascii_strcasecmp(name, "IO") == 0)
		number = SIGIO;
	if (!number)
		return fail_with(error, ERROR_USAGE, "'%s' is no signal; `kill -l` lists them",
				 text);
	if (number == SIGKILL)
		return fail_with(
			error, ERROR_USAGE,
			"SIGKILL needs no trigger: a snapshot is taken when the program dies");
	watch->signal = (int)number;
	return true;
}

// A copy of `text` without its @MODULE.
static char *take_module(struct watch *watch, const char *text)
{
	const char *at = strrchr(text, '@');
	if (!at || !at[1] || strchr(at, ':'))
		return g_strdup(text);
	watch->module = g_strdup(at + 1);
	return g_strndup(text, at - text);
}

static bool parse_address(struct watch *watch, const char *text, GError **error)
{
	g_autofree char *number = take_module(watch, text);
	const char *digits = number + (g_ascii_strncasecmp(number, "0x", 2) == 0 ? 2 : 0);
	return g_ascii_string_to_unsigned(digits, 16, 0, UINT64_MAX, &watch->address, NULL) ||
	       fail_with(error, ERROR_USAGE, "'%s' is not a hexadecimal address, as in addr:0x1139",
			 number);
}

// Cuts a final `:NUMBER` off `text`.
static bool take_number(char *text, uint32_t *number)
{
	char *colon = strrchr(text, ':');
	uint64_t value;
	if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT32_MAX, &value, NULL))
		return false;
	*colon = '\0';
	*number = (uint32_t)value;
	return true;
}

static bool parse_line(struct watch *watch, const char *text, GError **error)
{
	watch->file = take_module(watch, text);
	if (take_number(watch->file, &watch->line))
		take_number(watch->file, &watch->line); // If there is another, that was a column.
	return (watch->line && *watch->file) ||
	       fail_with(error, ERROR_USAGE, "'%s' is not FILE:LINE, as in line:server.c:120",
			 text);
}

static bool parse_function(struct watch *watch, const char *text, GError **error)
{
	if (!*text || *text == '@')
		return fail_with(error, ERROR_USAGE, "the function's name is missing");
	watch->pattern = pattern_new(text, false, error);
	return watch->pattern;
}

struct watch *watch_parse(const char *text, GError **error)
{
	static const struct {
		const char *prefix;
		enum watch_kind kind;
		bool (*parse)(struct watch *watch, const char *text, GError **error);
	} forms[] = {
		{ "signal:", WATCH_SIGNAL, parse_signal },
		{ "addr:", WATCH_ADDRESS, parse_address },
		{ "line:", WATCH_LINE, parse_line },
		{ "symbol:", WATCH_FUNCTION, parse_function },
	};
	g_autoptr(watch_t) watch = g_new0(struct watch, 1);
	watch->text = g_strdup(text);
	for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
		size_t length = strlen(forms[i].prefix);
		// signal::emit is a function in a namespace.
		if (!g_str_has_prefix(text, forms[i].prefix) || text[length] == ':')
			continue;
		watch->kind = forms[i].kind;
		return forms[i].parse(watch, text + length, error) ? g_steal_pointer(&watch) : NULL;
	}
	return parse_function(watch, text, error) ? g_steal_pointer(&watch) : NULL;
}

void watch_free(struct watch *watch)
{
	if (!watch)
		return;
	g_free(watch->text);
	pattern_free(watch->pattern);
	g_free(watch->module);
	g_free(watch->file);
	g_free(watch);
}

const char *watch_function_name(const struct watch *watch)
{
	if (!watch->pattern)
		return NULL;
	const char *name = pattern_name(watch->pattern);
	return name ? name : watch->text;
}

static void add_address(GArray *places, struct module *module, uint64_t address)
{
	struct watch_place place = { address, module_function_at(module, address),
				     .match = MATCH_EXACT };
	if (place.function)
		g_array_append_val(places, place);
}

// The functions of include/rearview.h are known by their code, which stripping leaves:
// endbr64, a long no-op that holds "RVW" and the first letter of the mark, and ret.
static void add_marks(GArray *places, struct module *module, const char *name)
{
	static const char *const marks[] = { "rearview_snapshot", "rearview_begin", "rearview_end",
					     NULL };
	if (!name || !g_strv_contains(marks, name))
		return;
	const uint8_t code[] = { 0xf3, 0x0f, 0x1e, 0xfa, 0x0f, 0x1f,
				 0x84, 0x00, 'R',  'V',	 'W',  name[strlen("rearview_")],
				 0xc3 };
	const struct module_info *info = module_info(module);
	for (size_t i = 0; i < info->segment_count; i++) {
		const struct module_segment *segment = &info->segments[i];
		const uint8_t *start = info->image + segment->offset;
		const uint8_t *end = start + (segment->flags & PF_X ? segment->file_size : 0);
		for (const uint8_t *at = start; (at = memmem(at, end - at, code, sizeof(code)));
		     at++) {
			uint64_t address = segment->address + (at - start);
			const struct module_function *function =
				module_function_at(module, address);
			if (function && function->address == address)
				add_address(places, module, address);
		}
	}
}

static void add_functions(GArray *places, struct module *module, const struct pattern *pattern)
{
	if (!pattern_allows_module(pattern, module))
		return;
	g_autoptr(GArray) matches = pattern_find(pattern, module);
	for (size_t i = 0; i < matches->len; i++) {
		struct match match = g_array_index(matches, struct match, i);
		struct watch_place place = { match.function->address, match.function,
					     .match = match.kind };
		if (match.kind != MATCH_COLD)
			g_array_append_val(places, place);
	}
	if (!places->len)
		add_marks(places, module, pattern_name(pattern));
}

static void add_lines(GArray *places, struct module *module, const struct watch *watch)
{
	g_autoptr(GArray) found = module_line_places(module, watch->file, watch->line);
	for (size_t i = 0; i < found->len; i++) {
		struct line_place line = g_array_index(found, struct line_place, i);
		struct watch_place place = { line.address, module_function_at(module, line.address),
					     MATCH_EXACT, line.line, line.scattered };
		g_array_append_val(places, place);
	}
}

GArray *watch_resolve(const struct watch *watch, struct module *module, bool is_main)
{
	GArray *places = g_array_new(false, false, sizeof(struct watch_place));
	if (watch->module && !module_is_named(module, watch->module))
		return places;
	switch (watch->kind) {
	case WATCH_FUNCTION:
		add_functions(places, module, watch->pattern);
		break;
	case WATCH_ADDRESS:
		if (watch->module || is_main)
			add_address(places, module, watch->address);
		break;
	case WATCH_LINE:
		add_lines(places, module, watch);
		break;
	case WATCH_SIGNAL:
		break;
	}
	return places;
}
