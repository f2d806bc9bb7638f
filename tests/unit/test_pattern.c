#include "support.h"

#include "symbols/demangle.h"
#include "symbols/pattern.h"

#define CART_TOTAL "_ZNK4shop4CartIiE5totalEi"
#define RUST_METHOD \
	"_ZN60_$LT$app..net..Conn$LT$T$GT$$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE"
#define RUST_ASYNC "_ZN3app5serve28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE"

static void demangles(void **state)
{
	static const char *const cases[][3] = {
		{ CART_TOTAL, "shop::Cart<int>::total(int) const", "shop::Cart::total" },
		{ "_Z3maxIiET_S0_S0_", "max<int>(int, int)", "max" },
		{ "_ZN4shop12_GLOBAL__N_14fillEi.constprop.0",
		  "shop::(anonymous namespace)::fill(int) [clone .constprop.0]", "shop::fill" },
		{ "_ZN1A4nameB5cxx11Ev", "A::name[abi:cxx11]()", "A::name" },
		{ "_ZNK1AltERKS_", "A::operator<(A const&) const", "A::operator<" },
		{ "_ZN1AlsIiEEvT_", "A::operator<< <int>(int)", "A::operator<<" },
		{ "_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()(int) const",
		  "main::{lambda#1}::operator()" },
		{ "_Znam", "operator new[](unsigned long)", "operator new[]" },
		{ RUST_METHOD, "<app::net::Conn<T> as core::fmt::Debug>::fmt",
		  "app::net::Conn::fmt" },
		{ "_ZN3app4main17h0123456789abcdefE.llvm.123", "app::main", "app::main" },
		{ "_RINvCs1_3app4sortlEB2_", "app::sort::<i32>", "app::sort" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *name = demangle(cases[i][0]);
		assert_non_null(name);
		assert_string_equal(name, cases[i][1]);
		g_autofree char *path = demangled_path(name);
		assert_string_equal(path, cases[i][2]);
	}
	assert_null(demangle("main"));
	assert_null(demangle("_Z"));
}

static void matches_names(void **state)
{
	static const struct {
		const char *pattern, *symbol;
		enum match_kind kind;
	} cases[] = {
		{ "parse", "parse", MATCH_EXACT },
		{ "parse", "parse_all", MATCH_NONE },
		{ "parse", "parse.isra.0", MATCH_CLONE },
		{ "parse", "parse.constprop.0.part.3", MATCH_CLONE },
		{ "parse", "parse.part.0.cold", MATCH_COLD },
		{ "parse.isra.0", "parse.isra.0", MATCH_EXACT },
		{ "main", "main.serve", MATCH_NONE },
		{ "strlen", "__strlen_avx2_rtm", MATCH_CLONE },
		{ "memcpy", "__memcpy_chk_avx_unaligned", MATCH_NONE },
		{ CART_TOTAL, CART_TOTAL, MATCH_EXACT },
		{ "total", CART_TOTAL, MATCH_EXACT },
		{ "Cart::total", CART_TOTAL, MATCH_EXACT },
		{ "shop::Cart::total", CART_TOTAL, MATCH_EXACT },
		{ "art::total", CART_TOTAL, MATCH_NONE },
		{ "Cart", CART_TOTAL, MATCH_NONE },
		{ "Cart<int>::total", CART_TOTAL, MATCH_EXACT },
		{ "Cart<long>::total", CART_TOTAL, MATCH_NONE },
		{ "shop::Cart<int>::total(int) const", CART_TOTAL, MATCH_EXACT },
		{ "shop::*", CART_TOTAL, MATCH_EXACT },
		{ "tot?l@app", CART_TOTAL, MATCH_EXACT },
		{ "total@other", CART_TOTAL, MATCH_NONE },
		{ "@ap*", CART_TOTAL, MATCH_EXACT },
		{ "std::allocator::allocator", "_ZNSaIcEC1Ev", MATCH_EXACT },
		{ "A::operator[]", "_ZN1AixEi", MATCH_EXACT },
		{ "operator new", "_Znwm", MATCH_EXACT },
		{ "new", "_Znwm", MATCH_NONE },
		{ "task", "_Z4taskv.resume", MATCH_ASYNC },
		{ "task", "_Z4taskPZ4taskvE14_Z4taskv.Frame.actor", MATCH_ASYNC },
		{ "task", "_Z4taskv.destroy", MATCH_NONE },
		{ "Conn::fmt", RUST_METHOD, MATCH_EXACT },
		{ "serve", RUST_ASYNC, MATCH_ASYNC },
		{ "app+0x10", "app+0x10", MATCH_EXACT },
		{ "read@plt", "read@plt", MATCH_EXACT },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(pattern_t) pattern = pattern_new(cases[i].pattern, true, NULL);
		g_autofree char *name = demangle(cases[i].symbol);
		struct trace_function function = { name ? name : cases[i].symbol,
						   name ? cases[i].symbol : "", "app", "", 0 };
		enum match_kind kind = pattern_match(pattern, &function);
		if (kind != cases[i].kind)
			fail_msg("%s on %s gives %d", cases[i].pattern, function.name, kind);
	}
}

static void wildcards_need_asking_for(void **state)
{
	g_autoptr(pattern_t) pattern = pattern_new("pars*", false, NULL);
	assert_int_equal(pattern_match(pattern, &(struct trace_function){ "parse", "", "", "", 0 }),
			 MATCH_NONE);
	g_autoptr(GError) error = NULL;
	assert_null(pattern_new("parse@", false, &error));
	assert_error_has(error, "NAME@MODULE");
}

static void names_modules(void **state)
{
	assert_true(module_name_matches("libc", "libc.so.6"));
	assert_true(module_name_matches("libc.so", "libc.so.6"));
	assert_true(module_name_matches("libpython3.11", "libpython3.11.so.1.0"));
	assert_false(module_name_matches("libc", "libcrypto.so.3"));
	assert_false(module_name_matches("python3", "python3.11"));
}

static inline __attribute__((always_inline)) void vanishes_entirely(void)
{
	print_message("%s", "");
}

static void assert_miss(struct module *module, const char *text, const char *part)
{
	g_autoptr(pattern_t) pattern = pattern_new(text, false, NULL);
	g_autoptr(GArray) matches = pattern_find(pattern, module);
	assert_int_equal(matches->len, 0);
	g_autoptr(GError) error = NULL;
	pattern_explain_miss(pattern, &module, 1, &error);
	assert_error_has(error, part);
}

static void explains_misses(void **state)
{
	vanishes_entirely();
	g_autoptr(module_t) self = module_open("/proc/self/exe", NULL, NULL);
	assert_miss(self, "explains_mises", "did you mean explains_misses");
	assert_miss(self, "vanishes_entirely", "only inlined, in explains_misses");
	assert_miss(self, "main@libnone", "these are: test_pattern");
	assert_miss(self, "test_pattern+0xffffff00", "no such function");
}

static void selects(void **state)
{
	g_autoptr(module_t) self = module_open("/proc/self/exe", NULL, NULL);
	const struct module_function *main_function = module_function_named(self, "main");
	g_autofree char *offset = g_strdup_printf("test_pattern+0x%lx", main_function->address);
	char *only[] = { "*s_names", "names_*", offset, "absent*", NULL };
	char *skip[] = { "names_modules", "@libother", NULL };
	g_autoptr(selection_t) selection = selection_new(only, skip, NULL);
	assert_true(selection_allows_module(selection, self));
	g_autofree bool *selected = selection_apply(selection, self);
	size_t count;
	const struct module_function *functions = module_functions(self, &count);
	assert_true(selected[main_function - functions]);
	assert_true(selected[module_function_named(self, "matches_names") - functions]);
	assert_false(selected[module_function_named(self, "names_modules") - functions]);
	assert_false(selected[module_function_named(self, "selects") - functions]);
	g_autofree char *unmatched = selection_unmatched(selection);
	assert_string_equal(unmatched, "absent*");

	g_autoptr(selection_t) none =
		selection_new(NULL, (char *[]){ "@test_pattern", NULL }, NULL);
	assert_false(selection_allows_module(none, self));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(demangles),
		cmocka_unit_test(matches_names),
		cmocka_unit_test(wildcards_need_asking_for),
		cmocka_unit_test(names_modules),
		cmocka_unit_test(explains_misses),
		cmocka_unit_test(selects),
	};
	g_unsetenv("DEBUGINFOD_URLS");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
