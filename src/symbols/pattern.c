#include "symbols/pattern.h"

#include <fnmatch.h>

#include "symbols/debug_info.h"
#include "symbols/demangle.h"

#define IDENTIFIER G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

struct pattern {
	char *name, *module;
	bool has_wildcards;
	bool has_signature; // It spells out parameters or generic arguments.
	char *word; // Part of every symbol that can match, which saves demangling the rest.
	char *offset_module; // With `offset`, the parts of MODULE+0xOFFSET.
	uint64_t offset;
};

static char *longest_word(const char *name)
{
	// Mangling abbreviates these, and operators, and whatever stands in brackets.
	static const char abbreviated[] = "std allocator basic_string basic_istream basic_ostream "
					  "basic_iostream operator closure lambda";
	const char *end = name + strcspn(name, "<([{ \\"), *best = name;
	size_t best_length = 0;
	for (const char *at = name; at < end; at++) {
		size_t length = strspn(at, IDENTIFIER);
		if (length > best_length && !memmem(abbreviated, sizeof(abbreviated), at, length)) {
			best = at;
			best_length = length;
		}
		at += length;
	}
	return g_strndup(best, best_length);
}

static void parse_offset(struct pattern *pattern)
{
	const char *mark = g_strrstr(pattern->name, "+0x");
	guint64 offset;
	if (mark && mark > pattern->name &&
	    g_ascii_string_to_unsigned(mark + 3, 16, 0, UINT64_MAX, &offset, NULL)) {
		pattern->offset_module = g_strndup(pattern->name, mark - pattern->name);
		pattern->offset = offset;
	}
}

struct pattern *pattern_new(const char *text, bool glob, GError **error)
{
	const char *at = strrchr(text, '@');
	if (!*text || (at && !at[1])) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "'%s' names no function; write NAME, NAME@MODULE or @MODULE", text);
		return NULL;
	}
	struct pattern *pattern = g_new0(struct pattern, 1);
	pattern->module = at ? g_strdup(at + 1) : NULL;
	if (at == text)
		return pattern;
	pattern->name = at ? g_strndup(text, at - text) : g_strdup(text);
	pattern->has_wildcards = glob && strpbrk(pattern->name, "*?[");
	pattern->has_signature = strpbrk(pattern->name, "(<");
	pattern->word = longest_word(pattern->name);
	parse_offset(pattern);
	return pattern;
}

void pattern_free(struct pattern *pattern)
{
	if (!pattern)
		return;
	g_free(pattern->name);
	g_free(pattern->module);
	g_free(pattern->word);
	g_free(pattern->offset_module);
	g_free(pattern);
}

const char *pattern_name(const struct pattern *pattern)
{
	return pattern->name;
}

const char *pattern_module(const struct pattern *pattern)
{
	return pattern->module;
}

static bool text_matches(const struct pattern *pattern, const char *text)
{
	return strcmp(pattern->name, text) == 0 ||
	       (pattern->has_wildcards && fnmatch(pattern->name, text, 0) == 0);
}

static bool suffix_matches(const struct pattern *pattern, const char *path)
{
	for (const char *at = path; *at; at++) {
		bool starts_scope = at == path || (at[-1] == ':' && *at != ':') ||
				    (at[-1] == ' ' && !g_strstr_len(path, at - path, "operator"));
		if (starts_scope && text_matches(pattern, at))
			return true;
	}
	return false;
}

// A name with generic arguments may leave out the parameters.
static bool signature_matches(const struct pattern *pattern, const char *name)
{
	if (pattern->has_wildcards && suffix_matches(pattern, name))
		return true;
	size_t length = strlen(pattern->name);
	for (const char *at = name; (at = strstr(at, pattern->name)); at++)
		if ((at == name || at[-1] == ':') && (!at[length] || strchr("( ", at[length])))
			return true;
	return false;
}

// Cuts off what compilers add to the names of a function's copies and pieces.
static enum match_kind cut_suffixes(char *symbol)
{
	static const struct {
		const char *word;
		enum match_kind kind;
	} suffixes[] = {
		{ "isra", MATCH_CLONE },   { "constprop", MATCH_CLONE },
		{ "part", MATCH_CLONE },   { "lto_priv", MATCH_CLONE },
		{ "llvm", MATCH_CLONE },   { "localalias", MATCH_CLONE },
		{ "__uniq", MATCH_CLONE }, { "specialized", MATCH_CLONE },
		{ "actor", MATCH_ASYNC },  { "resume", MATCH_ASYNC },
		{ "cold", MATCH_COLD },	   { "destroy", MATCH_NONE },
		{ "cleanup", MATCH_NONE },
	};
	enum match_kind kind = MATCH_EXACT;
	for (char *dot; (dot = strrchr(symbol, '.')) && dot > symbol; *dot = '\0') {
		size_t i = 0;
		while (i < G_N_ELEMENTS(suffixes) && strcmp(dot + 1, suffixes[i].word) != 0)
			i++;
		if (i == G_N_ELEMENTS(suffixes)) {
			if (!dot[1] || dot[1 + strspn(dot + 1, G_CSET_DIGITS)])
				break;
			kind = MAX(kind, MATCH_CLONE);
		} else if (suffixes[i].kind == MATCH_NONE) {
			return MATCH_NONE; // It only tears down a coroutine's frame.
		} else {
			kind = MAX(kind, suffixes[i].kind);
		}
	}
	return kind;
}

static bool cut_closure(char *path)
{
	static const char *const bodies[] = { "::{{closure}}", "::{closure#0}" };
	for (size_t i = 0; i < G_N_ELEMENTS(bodies); i++) {
		if (g_str_has_suffix(path, bodies[i])) {
			path[strlen(path) - strlen(bodies[i])] = '\0';
			return true;
		}
	}
	return false;
}

// glibc's `strlen` only chooses among `__strlen_sse2`, `__strlen_avx2` and so on.
static bool is_variant(const struct pattern *pattern, const char *symbol)
{
	static const char *const marks[] = { "_sse", "_ssse", "_avx", "_evex", "_erms", "_fma" };
	if (!g_str_has_prefix(symbol, "__") || !g_str_has_prefix(symbol + 2, pattern->name))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
		if (g_str_has_prefix(symbol + 2 + strlen(pattern->name), marks[i]))
			return true;
	return false;
}

// `name` is the demangled form if the caller has it; the two are one for a plain name.
static enum match_kind symbol_match(const struct pattern *pattern, const char *symbol,
				    const char *name)
{
	if (!strstr(symbol, pattern->word))
		return MATCH_NONE;
	g_autofree char *bare = g_strdup(symbol);
	enum match_kind kind = cut_suffixes(bare);
	if (strcmp(pattern->name, symbol) == 0 ||
	    (kind == MATCH_NONE && text_matches(pattern, symbol)))
		return kind == MATCH_COLD ? MATCH_COLD : MATCH_EXACT;
	if (text_matches(pattern, symbol) || text_matches(pattern, bare))
		return kind;
	if (is_variant(pattern, symbol))
		return MAX(kind, MATCH_CLONE);

	g_autofree char *demangled = name ? NULL : demangle(symbol);
	if (demangled)
		name = demangled;
	if (!name)
		return MATCH_NONE;
	g_autofree char *path = demangled_path(name);
	if (suffix_matches(pattern, path) || text_matches(pattern, name) ||
	    (pattern->has_signature && signature_matches(pattern, name)))
		return kind;
	if (kind != MATCH_NONE && cut_closure(path) && suffix_matches(pattern, path))
		return MAX(kind, MATCH_ASYNC);
	return MATCH_NONE;
}

static enum match_kind function_match(const struct pattern *pattern, struct module *module,
				      const struct module_function *function)
{
	if (function->flags & FUNCTION_PLT)
		return MATCH_NONE;
	if (!pattern->name)
		return function->flags & FUNCTION_COLD ? MATCH_COLD : MATCH_EXACT;
	if (!function->symbol)
		return pattern->has_wildcards && text_matches(pattern, module_function_name(
									       module, function)) ?
			       MATCH_EXACT :
			       MATCH_NONE;
	size_t count;
	const char *const *names = module_function_names(module, function, &count);
	enum match_kind best = MATCH_NONE;
	for (size_t i = 0; i < count && best != MATCH_EXACT; i++) {
		enum match_kind kind = symbol_match(pattern, names[i], NULL);
		if (kind != MATCH_NONE && (best == MATCH_NONE || kind < best))
			best = kind;
	}
	return best;
}

bool pattern_allows_module(const struct pattern *pattern, struct module *module)
{
	return (!pattern->module || module_is_named(module, pattern->module)) &&
	       (!pattern->offset_module || module_is_named(module, pattern->offset_module));
}

static const struct module_function *function_at_offset(struct module *module, uint64_t offset)
{
	// We print link-time addresses, but other tools count from the start of the image.
	const struct module_function *function = module_function_at(module, offset);
	return function ? function :
			  module_function_at(module, offset + module->info.segments[0].address);
}

GArray *pattern_find(const struct pattern *pattern, struct module *module)
{
	GArray *matches = g_array_new(false, false, sizeof(struct match));
	if (!pattern_allows_module(pattern, module))
		return matches;
	if (pattern->offset_module) {
		struct match match = { function_at_offset(module, pattern->offset), MATCH_EXACT };
		if (match.function)
			g_array_append_val(matches, match);
		return matches;
	}
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	for (size_t i = 0; i < count; i++) {
		struct match match = { &functions[i],
				       function_match(pattern, module, &functions[i]) };
		if (match.kind != MATCH_NONE)
			g_array_append_val(matches, match);
	}
	return matches;
}

enum match_kind pattern_match(const struct pattern *pattern, const struct trace_function *function)
{
	// Another tool's name may hold an @ of its own, as `read@plt` does.
	if (pattern->module && !module_name_matches(pattern->module, function->module)) {
		g_autofree char *whole = g_strconcat(pattern->name, "@", pattern->module, NULL);
		return g_strcmp0(whole, function->name) == 0 ? MATCH_EXACT : MATCH_NONE;
	}
	if (!pattern->name || strcmp(pattern->name, function->name) == 0)
		return MATCH_EXACT;
	return symbol_match(pattern, *function->symbol ? function->symbol : function->name,
			    function->name);
}

static bool inlined_name_matches(const char *symbol, const void *pattern)
{
	return symbol_match(pattern, symbol, NULL) != MATCH_NONE;
}

char *pattern_inliners(const struct pattern *pattern, struct module *module, uint64_t near,
		       bool (*may_go_on)(void))
{
	if (!pattern->name || pattern->offset_module)
		return NULL;
	struct inline_search search = { inlined_name_matches, pattern, 3, near, may_go_on };
	g_autoptr(GArray) addresses = module_inlined_into(module, &search);
	g_autoptr(GString) list = g_string_new(NULL);
	for (size_t i = 0; i < addresses->len; i++) {
		const struct module_function *function =
			module_function_at(module, g_array_index(addresses, uint64_t, i));
		if (function && !(function->flags & FUNCTION_COLD))
			g_string_append_printf(list, "%s%s", list->len ? ", " : "",
					       module_function_name(module, function));
	}
	return list->len ? g_strdup(list->str) : NULL;
}

// Why nothing matched.

static void add_known_names(GHashTable *known, struct module *module, bool with_scopes)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	for (size_t i = 0; i < count; i++) {
		if (!functions[i].symbol)
			continue;
		g_autofree char *name = demangle(functions[i].symbol);
		g_autofree char *path = name ? demangled_path(name) : g_strdup(functions[i].symbol);
		cut_suffixes(path);
		cut_closure(path);
		const char *last = with_scopes ? NULL : g_strrstr(path, "::");
		g_hash_table_add(known, g_strdup(last ? last + 2 : path));
	}
}

static void explain_unknown(const struct pattern *pattern, const GPtrArray *modules, GError **error)
{
	g_autoptr(GHashTable) known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (size_t i = 0; i < modules->len; i++)
		add_known_names(known, modules->pdata[i], strstr(pattern->name, "::"));
	g_autofree const char **names = (const char **)g_hash_table_get_keys_as_array(known, NULL);
	g_autofree char *near = text_suggest(pattern->name, names, 5);
	if (near)
		g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
			    "no function is named '%s'; did you mean %s?", pattern->name, near);
	else
		g_set_error(
			error, REARVIEW_ERROR, ERROR_FAILED,
			"no function is named '%s'; `rearview functions` lists the names. A stripped program needs --debug-dir, and a script's functions are not seen, only its interpreter's",
			pattern->name);
}

void pattern_explain_miss(const struct pattern *pattern, struct module *const *modules,
			  size_t module_count, GError **error)
{
	g_autoptr(GPtrArray) allowed = g_ptr_array_new();
	g_autoptr(GString) loaded = g_string_new(NULL);
	for (size_t i = 0; i < module_count; i++) {
		g_string_append_printf(loaded, "%s%s", i ? ", " : "", modules[i]->info.name);
		if (pattern_allows_module(pattern, modules[i]))
			g_ptr_array_add(allowed, modules[i]);
	}
	const char *wanted = pattern->module ? pattern->module : pattern->offset_module;
	if (wanted && !allowed->len) {
		g_set_error(error, REARVIEW_ERROR, ERROR_GONE,
			    "no module named '%s' is loaded; these are: %s", wanted, loaded->str);
		return;
	}
	if (!pattern->name || pattern->offset_module) {
		g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
			    "'%s' has no such function; `rearview functions` lists those it has",
			    wanted);
		return;
	}
	for (size_t i = 0; i < allowed->len; i++) {
		g_autofree char *inliners = pattern_inliners(pattern, allowed->pdata[i], 0, NULL);
		if (inliners) {
			g_set_error(
				error, REARVIEW_ERROR, ERROR_FAILED,
				"'%s' exists only inlined, in %s; name a function that holds it, use line:FILE:LINE, or mark it noinline",
				pattern->name, inliners);
			return;
		}
	}
	explain_unknown(pattern, allowed, error);
}
