#include "pt/place.h"

#include <string.h>

static const struct {
	const char *glob; // Without leading underscores.
	enum place_role role;
} known[] = {
	{ "*@plt", ROLE_STUB },
	{ "x86_indirect_*", ROLE_STUB },
	{ "x86_return_thunk", ROLE_STUB },
	{ "llvm_retpoline_*", ROLE_STUB },
	{ "srso_*", ROLE_STUB },
	{ "retbleed_return_thunk", ROLE_STUB },
	{ "its_return_thunk", ROLE_STUB },
	{ "SCT__*", ROLE_STUB },
	{ "setjmp", ROLE_SETJMP },
	{ "sigsetjmp", ROLE_SETJMP },
	{ "GI___sigsetjmp", ROLE_SETJMP },
	{ "longjmp", ROLE_UNWIND },
	{ "longjmp_c*", ROLE_UNWIND },
	{ "siglongjmp", ROLE_UNWIND },
	{ "Unwind_RaiseException", ROLE_UNWIND },
	{ "Unwind_Resume*", ROLE_UNWIND },
	{ "Unwind_ForcedUnwind", ROLE_UNWIND },
	{ "libunwind_Registers_x86_64_jumpto", ROLE_UNWIND },
	{ "caml_raise_ex*", ROLE_UNWIND },
	{ "caml_reraise_exn", ROLE_UNWIND },
	{ "swapcontext", ROLE_SWITCH },
	{ "setcontext", ROLE_SWITCH },
	{ "GI___setcontext", ROLE_SWITCH },
	{ "jump_fcontext", ROLE_SWITCH },
	{ "ontop_fcontext", ROLE_SWITCH },
	{ "caml_perform", ROLE_SWITCH },
	{ "caml_reperform", ROLE_SWITCH },
	{ "caml_resume", ROLE_SWITCH },
	{ "runtime.mcall", ROLE_GO_PARK },
	{ "runtime.morestack", ROLE_GO_PARK },
	{ "runtime.morestack.abi0", ROLE_GO_PARK },
	{ "runtime.execute", ROLE_GO_EXECUTE },
	{ "gogo", ROLE_GO_RESUME },
	{ "runtime.gogo", ROLE_GO_RESUME },
};

enum place_role place_role_of(const char *symbol)
{
	if (g_str_equal(symbol, "_start"))
		return ROLE_PROGRAM_START;
	const char *version = strstr(symbol, "@GLIBC");
	g_autofree char *bare =
		g_strndup(symbol, version ? (size_t)(version - symbol) : strlen(symbol));
	g_strchomp(g_strdelimit(bare, version ? "@" : "", ' '));
	const char *name = bare + strspn(bare, "_");
	for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
		const char *glob = known[i].glob;
		if ((glob[0] == '*' || glob[0] == name[0]) && g_pattern_match_simple(glob, name))
			return known[i].role;
	}
	return ROLE_PLAIN;
}

char *place_parent_name(const char *symbol)
{
	const char *clone = g_strrstr(symbol, " [clone .cold");
	if (clone)
		return g_strndup(symbol, clone - symbol);
	const char *suffix = g_strrstr(symbol, ".cold");
	if (!suffix)
		return NULL;
	const char *rest = suffix + strlen(".cold");
	bool numbered = rest[0] == '.' && !rest[1 + strspn(rest + 1, "0123456789")];
	return !*rest || numbered ? g_strndup(symbol, suffix - symbol) : NULL;
}
