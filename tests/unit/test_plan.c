// What the planner makes of hand-written functions, and what it keeps clear of.
#include "support.h"

#include "calls/x86_64/instruction.h"
#include "specimen.h"

// `fn NAME` ... `end NAME` make a sized function; `cfn` and `cend` one with unwind data.
#define MACROS                                                                         \
	".macro fn name; .text; .p2align 4; .type \\name, @function; \\name:; .endm\n" \
	".macro end name; .size \\name, . - \\name; .endm\n"                           \
	".macro cfn name; fn \\name; .cfi_startproc; .endm\n"                          \
	".macro cend name; .cfi_endproc; end \\name; .endm\n"
#define LAST "\nfn last; xor eax, eax; inc eax; ret; end last\n"

static struct plan_function verdict_of(const struct specimen *specimen, const char *name)
{
	return plan_function(specimen->plan, specimen_index(specimen, name));
}

static void test_each_reason(void **state)
{
	static const struct {
		const char *name, *body;
		enum plan_state state;
		const char *reason;
	} cases[] = {
		{ "empty", "ret", PLAN_TRACED, NULL },
		{ "calls_at_once", "push rax; call last; pop rcx; ret", PLAN_TRACED, NULL },
		{ "skips_lock", "test edi, edi; je 1f; lock; 1: inc dword ptr [rsi]; ret",
		  PLAN_TRACED, NULL },
		{ "start", "xor eax, eax; ret", PLAN_TRACED, NULL },
		{ "Builtins_of_my_own", "xor eax, eax; ret", PLAN_TRACED, NULL },
		{ "__vfork", "xor eax, eax; ret", PLAN_SKIPPED, "stack rules" },
		{ "pops_return", "pop rdi; mov eax, 58; syscall; push rdi; ret", PLAN_SKIPPED,
		  "stack rules" },
		{ "pushes_return", "mov rax, rdi; push rax; ret", PLAN_SKIPPED, "stack rules" },
		{ "switches", "push rbx; mov [rdi], rsp; mov rsp, rsi; pop rbx; ret", PLAN_SKIPPED,
		  "stack rules" },
		{ "retpoline", "call 2f; 1: pause; jmp 1b; 2: mov [rsp], rax; ret", PLAN_SKIPPED,
		  "stack rules" },
		{ "restorer", "mov rax, 15; syscall", PLAN_SKIPPED, "signal trampoline" },
		{ "reads_itself", "mov eax, [rip + 1f]; ret; 1: .long 0xc3c3c3c3", PLAN_SKIPPED,
		  "read as data" },
		{ "has_text", "xor eax, eax; ret; .ascii \"enamel\"", PLAN_SKIPPED,
		  "does not decode" },
		{ "jumps_askew", "jz 1f + 1; 1: mov eax, 0xc3c3c3c3; ret", PLAN_SKIPPED,
		  "does not decode" },
		{ "traps", "ud2", PLAN_SKIPPED, "entry has no room" },
		{ "counts_down", "add eax, 1000; loop counts_down; ret", PLAN_SKIPPED,
		  "loop to its entry" },
		{ "points_inside", "lea rax, [rip + 1f]; ret; 1: .long 0xc3c3c3c3", PLAN_ENTRY_ONLY,
		  "computes addresses" },
		{ "computes", "mov rax, rsi; add rax, rdi; jmp rax", PLAN_ENTRY_ONLY,
		  "computes addresses" },
		{ "hides_bytes", "mov eax, 1; ret; .long 0xc3c3c3c3", PLAN_ENTRY_ONLY,
		  "no known path" },
		{ "shares", "push rbx; mov ebx, 1; jmp last + 2", PLAN_ENTRY_ONLY,
		  "leaves its frame" },
		{ "leaves_by_rcx", "mov ecx, 1; jrcxz empty_too; ret", PLAN_ENTRY_ONLY,
		  "exit has no room" },
		{ "empty_too", "ret", PLAN_TRACED, NULL },
		{ "holds_two", "mov eax, 1; ret; .Linner: mov eax, 2; ret", PLAN_ENTRY_ONLY,
		  "into its middle" },
		{ "calls_inner", "sub rsp, 1000; call .Linner; add rsp, 1000; ret", PLAN_TRACED,
		  NULL },
		{ "restarts", ".Lbegin: mov [rdi], rsi; mov eax, 1; ret", PLAN_SKIPPED,
		  "restartable" },
	};
	g_autoptr(GString) text = g_string_new(MACROS);
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		g_string_append_printf(text, "fn %1$s; %2$s; end %1$s\n", cases[i].name,
				       cases[i].body);
	g_string_append(text, LAST ".section __rseq_cs, \"aw\"; .quad 0, .Lbegin, 3, .Lbegin + 3");
	g_autoptr(specimen_t) specimen = specimen_new(text->str);
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct plan_function found = verdict_of(specimen, cases[i].name);
		if (found.state != cases[i].state ||
		    (found.reason && !strstr(found.reason, cases[i].reason)))
			fail_msg("%s: %s", cases[i].name, found.reason ? found.reason : "traced");
	}

	assert_null(plan_refusal(specimen->plan));
	assert_false(plan_uses_gs(specimen->plan));
}

static void test_modules_that_are_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "fn f; movabs rax, offset last; ret; end f", "rewrites" },
		{ ".section xray_instr_map, \"a\"; .quad 0", "XRay" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text = g_strconcat(MACROS LAST, cases[i][0], NULL);
		g_autoptr(specimen_t) specimen = specimen_new(text);
		assert_non_null(strstr(plan_refusal(specimen->plan), cases[i][1]));
		assert_int_equal(verdict_of(specimen, "last").state, PLAN_SKIPPED);
		assert_int_equal(image_size_bound(specimen->plan, &(struct image_options){ 0 }), 0);
	}
}

// The rules hold the address of the second instruction, at every alignment.
static void test_unwind_rules_are_no_pointers(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(
		MACROS "cfn f; .rept 8; .cfi_escape 0x10, 20, 10, 1, 0x10, 0, 0, 0, 0, 0, 0, 0, 0;"
		       ".endr; nop; mov eax, 1; ret; cend f" LAST);
	assert_int_equal(specimen->functions[specimen_index(specimen, "f")].address, 0x1000);
	assert_int_equal(verdict_of(specimen, "f").state, PLAN_TRACED);
}

static void test_use_of_gs(void **state)
{
	static const struct {
		const char *body;
		bool uses;
	} cases[] = {
		{ "mov rax, gs:[rdi]", true },
		{ "wrgsbase rdi", true },
		{ "mov eax, 158; mov edi, 0x1001; syscall", true },
		{ "mov edi, 0x1001; call arch_prctl@plt", true },
		{ "mov eax, 158; mov edi, 0x1002; syscall", false },
		{ "mov edi, 0x1001; call malloc@plt", false },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text =
			g_strdup_printf(MACROS "fn f; %s; ret; end f", cases[i].body);
		g_autoptr(specimen_t) specimen = specimen_new(text);
		assert_int_equal(plan_uses_gs(specimen->plan), cases[i].uses);
	}
}

// `inside` is where a jump over the function's last instructions would otherwise lie.
static void test_no_edit_covers_a_way_in(void **state)
{
	static const char *const ways[] = {
		".data; .p2align 3; .quad .Linside",
		"fn other; jmp .Linside; end other",
		"jmp .Linside", // From code that is in no function.
		"fn other; lea rax, [rip + 1f]; ret; end other; .data; 1: .long .Linside - 1b",
		"fn other; lea rax, [rip + .Linside]; ret; end other",
	};
	for (size_t i = 0; i <= G_N_ELEMENTS(ways); i++) {
		bool by_exception = i == G_N_ELEMENTS(ways);
		g_autofree char *text = g_strdup_printf(
			MACROS
			"cfn f; %s; mov ecx, 1; syscall; inc eax; inc eax; .Linside: inc eax; ret; cend f\n"
			"fn g; mov eax, 1; ret; end g; .p2align 6; %s\n"
			".section .gcc_except_table, \"a\"; .Ltable: .byte 255, 255, 1, 4, 0, 1, .Linside - f, 0",
			by_exception ? ".cfi_lsda 0x1b, .Ltable" : "", by_exception ? "" : ways[i]);
		g_autoptr(specimen_t) specimen = specimen_new(text);
		specimen_prepare(specimen, (struct image_options){ 0 });
		uint64_t inside =
			(uintptr_t)specimen_function(specimen, specimen_index(specimen, "f")) + 11;
		g_autoptr(GArray) edits = image_edits(specimen->image);
		assert_true(edits->len > 0);
		for (size_t k = 0; k < edits->len; k++) {
			const struct image_edit *edit = &g_array_index(edits, struct image_edit, k);
			assert_false(edit->address < inside &&
				     edit->address + edit->length > inside);
		}
	}
}

// Local labels leave no symbols, as in a stripped file.
static void test_nameless_cold_parts(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(
		MACROS
		"cfn framed; push rbx; .cfi_def_cfa_offset 16; test edi, edi; jz .Lone; pop rbx;"
		".cfi_def_cfa_offset 8; ret; cend framed\n"
		".section .text.unlikely, \"ax\"; .Lone: .cfi_startproc; .cfi_def_cfa_offset 16; pop rbx;"
		".cfi_def_cfa_offset 8; jmp puts@plt; .cfi_endproc\n"
		"cfn bare; mov [rsp - 8], rdi; test edi, edi; jz .Ltwo; js .Lcallee; ret; cend bare\n"
		".section .text.unlikely; .Ltwo: .cfi_startproc; mov rax, [rsp - 8]; ret; .cfi_endproc\n"
		".text; .p2align 4; .Lcallee: .cfi_startproc; mov eax, 1; jmp puts@plt; .cfi_endproc");
	// After the linkage table come the two cold parts, their owners and the callee.
	size_t first = specimen->count - 5;
	const size_t owners[] = { 2, 3, 2, 3, 4 };
	for (size_t i = 0; i < G_N_ELEMENTS(owners); i++) {
		struct plan_function function = plan_function(specimen->plan, first + i);
		assert_int_equal(function.owner, first + owners[i]);
		assert_int_equal(function.state, owners[i] == i ? PLAN_TRACED : PLAN_PART);
	}
}

static uint64_t call_patched(const char *assembly, uint64_t argument, size_t events)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	specimen_patch(specimen, (struct image_options){ 0 });
	uint64_t registers[16] = { [7] = argument };
	specimen_call(specimen_function(specimen, specimen_index(specimen, "f")), registers, NULL,
		      NULL);
	assert_int_equal(specimen->ring->position, events * sizeof(struct ring_slot));
	return registers[0];
}

static void test_flags_cross_calls(void **state)
{
	static const char *const programs[] = {
		"fn f; call g; setc al; ret; end f; fn g; call h; ret; end g;"
		"fn h; sub rdi, 1; ret; end h",
		"fn f; cmp rdi, 1; call g; ret; end f; fn g; jmp h; end g; fn h; setc al; ret; end h",
		"fn f; cmp rdi, 1; call g; ret; end f; fn g; lea rcx, [rip + h]; jmp rcx; end g;"
		"fn h; setc al; ret; end h",
	};
	for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
		g_autofree char *text = g_strconcat(MACROS, programs[i], LAST, NULL);
		assert_int_equal(call_patched(text, 0, 6), 1);
		assert_int_equal(call_patched(text, 1, 6), 0);
	}
}

// The `ret` has one byte, and seems to be where a call returns.
static void test_return_after_a_call_that_never_returns(void **state)
{
	const char *text = MACROS "fn f; test edi, edi; jnz 1f; push rax; call last; 1: ret; end f;"
				  ".type g, @function; g: mov eax, 1; ret; end g" LAST;
	assert_int_equal(call_patched(text, 1, 2), 0);
}

static void test_cold_part_of_one_byte(void **state)
{
	const char *text = MACROS "fn f; test edi, edi; jz f.cold; call last; ret; end f;"
				  "fn f.cold; ret; end f.cold;"
				  ".type g, @function; g: mov eax, 1; ret; end g" LAST;
	assert_int_equal(call_patched(text, 0, 2), 0);
}

// As GNU C compiles `goto *(&&base + offsets[i])`.
static void test_offsets_from_a_label(void **state)
{
	const char *text =
		MACROS "fn f; lea rcx, [rip + .Loffsets]; movsxd rcx, dword ptr [rcx + rdi * 4];"
		       "lea rdx, [rip + 1f]; add rcx, rdx; jmp rcx;"
		       "1: inc eax; 2: inc eax; 3: inc eax; ret; end f" LAST
		       ".section .rodata; .Loffsets: .long 1b - 1b, 2b - 1b, 3b - 1b";
	for (uint64_t i = 0; i < 3; i++)
		assert_int_equal(call_patched(text, i, 2), 3 - i);
}

// The trie learns a whole class of SIB bytes from one of them.
static void test_trie_agrees_with_zydis_for_every_sib_byte(void **state)
{
	static const char *const heads[] = { "\x48\x8d", "\x4b\x8d", "\x48\x8b", "\x67\x89",
					     "\x65\xff", "\x48\x83", "\x0f\x1f" };
	for (size_t i = 0; i < G_N_ELEMENTS(heads) * 24; i++) {
		uint8_t bytes[16] = { heads[i / 24][0], heads[i / 24][1], i % 24 << 3 | 4 };
		struct text text = { .bytes = bytes, .size = sizeof(bytes) };
		struct instruction remembered[256];
		for (unsigned sib = 0; sib < 256; sib++) {
			bytes[3] = sib;
			remembered[sib] = instruction_decode(&text, 0, text.size);
		}
		for (unsigned sib = 0; sib < 256; sib++) {
			bytes[3] = sib;
			struct instruction decoded = instruction_learn(bytes, sizeof(bytes));
			assert_memory_equal(&remembered[sib], &decoded,
					    offsetof(struct instruction, shape));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_reason),
		cmocka_unit_test(test_modules_that_are_refused),
		cmocka_unit_test(test_unwind_rules_are_no_pointers),
		cmocka_unit_test(test_use_of_gs),
		cmocka_unit_test(test_no_edit_covers_a_way_in),
		cmocka_unit_test(test_nameless_cold_parts),
		cmocka_unit_test(test_flags_cross_calls),
		cmocka_unit_test(test_return_after_a_call_that_never_returns),
		cmocka_unit_test(test_cold_part_of_one_byte),
		cmocka_unit_test(test_offsets_from_a_label),
		cmocka_unit_test(test_trie_agrees_with_zydis_for_every_sib_byte),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
