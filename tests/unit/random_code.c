#include <stdbool.h>
#include <stdint.h>

#include "random_code.h"

struct generator {
	GRand *random;
	GString *out; // Either of the next two.
	GString *text, *cold;
	GString *data;
	int count, labels;

	// Of the function being written.
	int index, pushes, calls_left;
	bool unwinds, is_leaf;
};

static const char *const wide[] = { "rax", "rdx", "rcx", "rsi", "rdi", "r8", "r11" };
static const char *const narrow[] = { "eax", "edx", "ecx", "esi", "edi", "r8d", "r11d" };
static const char *const small[] = { "al", "dl", "cl", "ah", "dh" };
static const char *const saved[] = { "rbx", "rbp", "r12" };
static const char *const conditions[] = { "e", "ne", "l", "ge", "b", "a", "s", "o", "p", "le" };
static const char *const sums[] = { "add", "sub", "xor", "or", "and", "cmp", "test", "mov" };

static int below(struct generator *g, int limit)
{
	return g_rand_int_range(g->random, 0, limit);
}

#define PICK(g, list) (list)[below(g, G_N_ELEMENTS(list))]
#define say(g, format, ...) g_string_append_printf((g)->out, format "\n", ##__VA_ARGS__)

static int callee(struct generator *g)
{
	int next = g->index + 1 + below(g, 12);
	return MIN(next, g->count - 1);
}

static void plain(struct generator *g)
{
	const char *to = PICK(g, wide), *from = PICK(g, wide), *word = PICK(g, narrow);
	const char *sum = PICK(g, sums), *byte = PICK(g, small), *condition = PICK(g, conditions);
	int number = below(g, 2) ? below(g, 100) : below(g, INT32_MAX), slot = 8 + 8 * below(g, 7);
	switch (below(g, 16)) {
	case 0:
	case 1:
		say(g, "%s %s, %s", sum, to, from);
		break;
	case 2:
	case 3:
		say(g, "%s %s, %s", sum, word, PICK(g, narrow));
		break;
	case 4:
		say(g, "%s %s, %d", sum, word, number);
		break;
	case 5:
		say(g, "%s %s, %s", sum, byte, PICK(g, small));
		break;
	case 6:
		say(g, "lea %s, [%s + %s * 2 + %d]", to, from, to, number);
		break;
	case 7:
		say(g, "add %s, [rip + .Lstate + %d]", to, slot);
		break;
	case 8:
		say(g, "add dword ptr [rip + .Lstate + %d], %d", slot, number);
		break;
	case 9:
		say(g, "cmp %s, %s; cmov%s %s, %s", to, from, condition, word, PICK(g, narrow));
		break;
	case 10:
		say(g, "sub %s, %d; set%s %s", word, number, condition, byte);
		break;
	case 11:
		say(g, "%s %s, %d", PICK(g, ((const char *[]){ "shl", "shr", "sar", "rol" })), to,
		    number % 5);
		break;
	case 12:
		say(g, "imul %s, %s, %d", to, from, number | 1);
		break;
	case 13:
		say(g, "%s %s", PICK(g, ((const char *[]){ "inc", "dec", "neg", "not" })), word);
		break;
	case 14:
		say(g, "%s %s, %s", below(g, 2) ? "adc" : "sbb", to, from);
		break;
	default:
		say(g, "%s %s, %s", below(g, 2) ? "movsx" : "movzx", below(g, 2) ? "eax" : "esi",
		    byte);
	}
}

static void unwind_note(struct generator *g, const char *format, int number)
{
	if (g->unwinds)
		g_string_append_printf(g->out, format, number);
}

static void compare(struct generator *g)
{
	const char *left = PICK(g, narrow);
	say(g, "cmp %s, %s", left, PICK(g, narrow));
}

// Leaves through a table that also holds a label, so the jump alone does not say which.
static void unsure_jump(struct generator *g)
{
	int table = g->labels++, label = g->labels++;
	g_string_append_printf(g->data, ".L%d: .quad .L%d, f%d\n", table, label, callee(g));
	say(g, "mov r9d, eax; and r9d, 1; lea r10, [rip + .L%d]", table);
	if (g->is_leaf && below(g, 2))
		say(g, "mov r9, [r10 + r9 * 8]; mov [rsp - 128], r9; jmp [rsp - 128]");
	else
		say(g, "jmp [r10 + r9 * 8]");
	say(g, ".L%d: adc eax, edx; ret", label);
}

// `may_run_on` lets it run into the next function.
static void leave(struct generator *g, bool may_run_on)
{
	for (int i = g->pushes; i-- > 0;) {
		say(g, "pop %s", saved[i]);
		unwind_note(g, ".cfi_def_cfa_offset %d\n", 8 + 8 * i);
	}
	int target = callee(g);
	switch (below(g, 20)) {
	case 0:
	case 1:
		say(g, "jmp f%d", target);
		break;
	case 2:
		compare(g);
		say(g, "j%s f%d; ret", PICK(g, conditions), target);
		break;
	case 3:
		say(g, "lea r9, [rip + f%d]; jmp r9", target);
		break;
	case 4:
		unsure_jump(g);
		break;
	case 5:
	case 6:
		say(g, "dec dword ptr [rip + .Lstate]; jg .Lloop%d; ret", g->index);
		break;
	case 7:
		say(g, "%s", may_run_on ? "inc eax" : "repz ret");
		break;
	default:
		say(g, "ret");
	}
	unwind_note(g, ".cfi_def_cfa_offset %d\n", 8 + 8 * g->pushes);
}

static void block(struct generator *g, int depth);

static void table_jump(struct generator *g, int depth)
{
	int table = g->labels, end = table + 5;
	g->labels += 6;
	say(g, "mov r9d, edx; and r9d, 3; lea r10, [rip + .L%d]", table);
	say(g, "movsxd r9, dword ptr [r10 + r9 * 4]; add r9, r10; jmp r9");
	g_string_append_printf(g->data, ".L%d:\n", table);
	for (int i = 1; i <= 4; i++)
		g_string_append_printf(g->data, ".long .L%d - .L%d\n", table + i, table);
	for (int i = 1; i <= 4; i++) {
		say(g, ".L%d:", table + i);
		block(g, depth + 2);
		if (below(g, 3) == 0)
			leave(g, false);
		else if (below(g, 2))
			say(g, "jmp .L%d", end);
	}
	say(g, ".L%d:", end);
}

static void cold_block(struct generator *g, int depth)
{
	int there = g->labels++, back = g->labels++;
	compare(g);
	say(g, "j%s .L%d; .L%d:", PICK(g, conditions), there, back);
	g->out = g->cold;
	say(g, ".L%d:", there);
	block(g, depth + 2);
	if (below(g, 2))
		leave(g, false);
	else
		say(g, "jmp .L%d", back);
	g->out = g->text;
}

static void call(struct generator *g)
{
	int target = callee(g), label = g->labels++;
	if (below(g, 4)) {
		say(g, "call f%d", target);
	} else {
		g_string_append_printf(g->data, ".L%d: .quad f%d\n", label, target);
		say(g, "call [rip + .L%d]", label);
	}
}

static void statement(struct generator *g, int depth)
{
	int choice = depth > 2 ? 99 : below(g, 16), label = g->labels++;
	if (choice < 3) {
		compare(g);
		say(g, "j%s .L%d", PICK(g, conditions), label);
		block(g, depth + 1);
		if (choice)
			leave(g, false);
		if (choice == 1)
			say(g, ".p2align 3");
		say(g, ".L%d:", label);
	} else if (choice == 3) {
		say(g, ".L%d:", label);
		block(g, depth + 2);
		say(g, "dec dword ptr [rip + .Lstate]; jg .L%d", label);
	} else if (choice == 4 && below(g, 2)) {
		table_jump(g, depth);
	} else if (choice == 5 && g->out == g->text) {
		cold_block(g, depth);
	} else if (choice < 10 && g->is_leaf && !depth) {
		int slot = 8 + 8 * below(g, 3);
		say(g, "mov [rsp - %d], rdx", slot);
		block(g, depth + 1);
		say(g, "xor rax, [rsp - %d]", slot);
	} else if (choice < 11 && !g->is_leaf && g->calls_left-- > 0) {
		call(g);
	} else {
		plain(g);
	}
}

static void block(struct generator *g, int depth)
{
	for (int i = below(g, 4); i > 0; i--)
		statement(g, depth);
}

static void open_symbol(struct generator *g, const char *suffix)
{
	say(g, ".type f%d%s, @function; f%d%s:", g->index, suffix, g->index, suffix);
	unwind_note(g, ".cfi_startproc\n", 0);
}

static void close_symbol(struct generator *g, const char *suffix)
{
	unwind_note(g, ".cfi_endproc\n", 0);
	say(g, ".size f%d%s, . - f%d%s", g->index, suffix, g->index, suffix);
}

static void function(struct generator *g)
{
	g->is_leaf = below(g, 3) == 0;
	g->unwinds = below(g, 4);
	g->pushes = below(g, 2) ? below(g, 4) : 0;
	g->calls_left = 1;
	say(g, ".text; .p2align %d", below(g, 2) * 4);
	open_symbol(g, "");
	bool endbr = below(g, 6) == 0;
	if (endbr && below(g, 2))
		say(g, "endbr64; .Lloop%d:", g->index);
	else
		say(g, ".Lloop%d: %s", g->index, endbr ? "endbr64" : "");
	for (int i = 0; i < g->pushes && i < (int)G_N_ELEMENTS(saved); i++) {
		say(g, "push %s", saved[i]);
		unwind_note(g, ".cfi_def_cfa_offset %d\n", 16 + 8 * i);
	}
	block(g, 0);
	leave(g, true);
	close_symbol(g, "");
	if (!g->cold->len)
		return;
	say(g, ".section .text.unlikely, \"ax\"");
	open_symbol(g, ".cold");
	unwind_note(g, ".cfi_def_cfa_offset %d\n", 8 + 8 * g->pushes);
	say(g, "%s", g->cold->str);
	close_symbol(g, ".cold");
	g_string_truncate(g->cold, 0);
}

char *random_code(uint32_t seed, int count)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	g_autoptr(GString) cold = g_string_new(NULL);
	g_autoptr(GString) data = g_string_new(NULL);
	GString *text = g_string_new(".intel_syntax noprefix\n");
	struct generator g = { .random = random,
			       .out = text,
			       .text = text,
			       .cold = cold,
			       .data = data,
			       .count = count };
	for (; g.index < count - 1; g.index++)
		function(&g);
	g.unwinds = false;
	say(&g, ".text");
	open_symbol(&g, "");
	say(&g, "lea rax, [rax + rdx + 1]; ret");
	close_symbol(&g, "");
	say(&g, ".data; .globl state; .p2align 3; state: .Lstate: .zero 64\n%s", data->str);
	return g_string_free(text, false);
}
