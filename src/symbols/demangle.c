#include "symbols/demangle.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

// Back references let a short symbol spell a name of any length.
enum {
	MOST_BYTES = 1 << 16
};

static void append_piece(const char *piece, size_t size, void *context)
{
	GString *name = context;
	if (name->len < MOST_BYTES)
		g_string_append_len(name, piece, size);
}

char *demangle(const char *symbol)
{
	if (symbol[0] != '_' || (symbol[1] != 'Z' && symbol[1] != 'R'))
		return NULL;
	// Link-time optimisation adds a hash to the local symbols that it exports.
	const char *hash = strstr(symbol, ".llvm.");
	g_autofree char *bare = hash ? g_strndup(symbol, hash - symbol) : NULL;
	if (bare)
		symbol = bare;
	g_autoptr(GString) name = g_string_new(NULL);
	if (!rust_demangle_callback(symbol, 0, append_piece, name) &&
	    !cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP,
					append_piece, g_string_truncate(name, 0)))
		return NULL;
	return g_string_free(g_steal_pointer(&name), false);
}

// Just past the bracket that closes the one at `at`, or at the end.
static const char *skip_group(const char *at)
{
	size_t depth = 0;
	for (; *at; at++) {
		if (g_str_has_prefix(at, "->"))
			at++;
		else if (strchr("<([", *at))
			depth++;
		else if (strchr(">)]", *at) && --depth == 0)
			return at + 1;
	}
	return at;
}

static const char *skip_qualifiers(const char *at)
{
	static const char *const words[] = { " const", " volatile", " &&", " &" };
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		if (g_str_has_prefix(at, words[i]))
			at += strlen(words[i]);
	return at;
}

static size_t operator_length(const char *name, const char *at)
{
	size_t word = strlen("operator");
	if (strncmp(at, "operator", word) != 0 || (at > name && at[-1] != ':' && at[-1] != ' '))
		return 0;
	if (g_str_has_prefix(at + word, "()") || g_str_has_prefix(at + word, "[]"))
		return word + 2;
	if (g_str_has_prefix(at + word, " new[]") || g_str_has_prefix(at + word, " delete[]"))
		return strchr(at, ']') + 1 - at;
	return word + strspn(at + word, "<>=!+-*/%&|^~,");
}

// Rust writes a method's path as `<Type as Trait>::method`, `<Type>::method` or
// `<impl Trait for Type>::method`. Appends the path of the type.
static void append_rust_type(GString *path, const char *at, const char *end)
{
	if (g_str_has_prefix(at, "impl ")) {
		const char *type = g_strstr_len(at, end - at, " for ");
		at = (type ? type : at) + strlen("impl ");
	}
	at += strspn(at, "&");
	if (g_str_has_prefix(at, "mut ") || g_str_has_prefix(at, "dyn "))
		at += strlen("mut ");
	g_string_append_len(path, at, strcspn(at, "<>([ "));
}

char *demangled_path(const char *name)
{
	GString *path = g_string_sized_new(64);
	for (const char *at = name; *at;) {
		size_t length = *at == 'o' ? operator_length(name, at) : 0;
		bool after_scope = !path->len || path->str[path->len - 1] == ':';
		if (length) {
			g_string_append_len(path, at, length);
			at += length;
		} else if (*at == '<' || *at == '(' || *at == '[') {
			const char *end = skip_group(at);
			if (*at == '<' && (at == name || g_str_has_prefix(at, "<impl ")))
				append_rust_type(path, at + 1, end);
			at = skip_qualifiers(end);
		} else if (after_scope && at[0] == ':' && at[1] == ':') {
			at += 2; // The scope between was left out.
		} else if (at[0] == ' ' && (at[1] == '[' || at[1] == '<')) {
			at++;
		} else {
			g_string_append_c(path, *at++);
		}
	}
	if (g_str_has_suffix(path->str, "::"))
		g_string_truncate(path, path->len - 2);
	return g_string_free(path, false);
}
