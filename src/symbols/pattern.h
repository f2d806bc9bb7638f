// Functions as users name them: `NAME`, `NAME@MODULE`, `@MODULE` and `MODULE+0xOFFSET`.
//
// A NAME matches any of a function's mangled names, or any `::` suffix of the demangled one
// without parameters, hashes or generic arguments. It also matches the function's compiler
// clones and its async body. All calls are thread-safe.
#pragma once

#include "symbols/module.h"

typedef struct pattern pattern_t;

// With `glob`, `*`, `?` and `[...]` in the NAME are wildcards. Fails with ERROR_USAGE.
struct pattern *pattern_new(const char *text, bool glob, GError **error);
void pattern_free(struct pattern *pattern);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pattern_t, pattern_free)

// The two parts, each NULL if it was left out.
const char *pattern_name(const struct pattern *pattern);
const char *pattern_module(const struct pattern *pattern);

enum match_kind {
	MATCH_NONE,
	MATCH_EXACT,
	MATCH_CLONE, // `.isra.0`, `.constprop.0`, `.part.0` and the like.
	MATCH_ASYNC, // `{{closure}}`, `.actor`, `.resume`: runs once for each poll.
	MATCH_COLD, // `.cold`: a piece of the function, never called.
};

struct match {
	const struct module_function *function;
	enum match_kind kind;
};

// False only if the pattern names another module.
bool pattern_allows_module(const struct pattern *pattern, struct module *module);
// An array of struct match in address order, often empty. Linkage table stubs never match.
GArray *pattern_find(const struct pattern *pattern, struct module *module);
// The same for a function of a trace.
enum match_kind pattern_match(const struct pattern *pattern, const struct trace_function *function);

// The names of a few other functions into which a match was inlined, or NULL. It reads DWARF, which
// is slow: first that of the code near an address, then the rest while `may_go_on` or if that is
// NULL.
char *pattern_inliners(const struct pattern *pattern, struct module *module, uint64_t near,
		       bool (*may_go_on)(void));

// Sets the error that says why nothing in the modules matched: the MODULE is not among them (and
// which are), the function was only inlined (and where), or it is unknown (and what is near).
void pattern_explain_miss(const struct pattern *pattern, struct module *const *modules,
			  size_t module_count, GError **error);

// What --only and --skip leave. Both lists are NULL-terminated globs, or NULL.
typedef struct selection selection_t;

struct selection *selection_new(char *const *only, char *const *skip, GError **error);
void selection_free(struct selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(selection_t, selection_free)

// False if no function of the module can be selected. Loads nothing.
bool selection_allows_module(const struct selection *selection, struct module *module);
// A flag for each of module_functions(). Free with g_free().
bool *selection_apply(struct selection *selection, struct module *module);
// The --only globs that have matched nothing so far, joined by commas; NULL if there are none.
char *selection_unmatched(const struct selection *selection);
