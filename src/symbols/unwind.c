#include "symbols/unwind.h"

#include <ucontext.h>

#include "symbols/dwarf_expression.h"
#include "symbols/frame_guess.h"
#include "symbols/frame_table.h"
#include "symbols/go_table.h"

#define BIT(number) (UINT32_C(1) << (number))

// What survives a call, and so may be saved by a frame.
static const uint8_t preserved[] = { DWARF_RBX, DWARF_RBP, DWARF_R12,
				     DWARF_R13, DWARF_R14, DWARF_R15 };
#define PRESERVED_BITS                                                                        \
	(BIT(DWARF_RBX) | BIT(DWARF_RBP) | BIT(DWARF_R12) | BIT(DWARF_R13) | BIT(DWARF_R14) | \
	 BIT(DWARF_R15))

enum {
	CACHE_BITS = 13,
};

enum step_kind {
	STEP_NO_RULE,
	STEP_PLAIN, // Nearly every row: all is at small offsets from the CFA.
	STEP_GENERAL,
	STEP_GO, // From the runtime's own table.
	STEP_OUTERMOST,
};

// A row, boiled down.
struct step {
	struct module *module;
	uint64_t address;
	int32_t cfa_offset;
	uint8_t kind;
	uint8_t cfa_base;
	bool is_go;
	int8_t saved[G_N_ELEMENTS(preserved)]; // In words from the CFA; 0 if unchanged.
	struct go_frame go; // STEP_GO only.
	struct cfi_row *row; // STEP_GENERAL only.
};

struct unwinder {
	GHashTable *modules; // Referenced, so that no other can take a cached one's address.
	struct step cache[1 << CACHE_BITS];
};

struct unwind_registers unwind_registers_from_ptrace(const struct user_regs_struct *r)
{
	return (struct unwind_registers){
		.value = { r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi, r->rbp, r->rsp, r->r8,
			   r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15, r->rip },
		.known = BIT(DWARF_REGISTERS) - 1,
	};
}

struct unwind_registers unwind_registers_at(uint64_t pc, uint64_t sp)
{
	return (struct unwind_registers){ .value = { [DWARF_RIP] = pc, [DWARF_RSP] = sp },
					  .known = BIT(DWARF_RIP) | BIT(DWARF_RSP) };
}

struct unwinder *unwinder_new(void)
{
	struct unwinder *unwinder = g_new0(struct unwinder, 1);
	unwinder->modules = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)module_unref, NULL);
	return unwinder;
}

void unwinder_free(struct unwinder *unwinder)
{
	if (!unwinder)
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(unwinder->cache); i++)
		g_free(unwinder->cache[i].row);
	g_hash_table_unref(unwinder->modules);
	g_free(unwinder);
}

static bool make_plain(const struct cfi_row *row, struct step *step)
{
	const struct cfi_rule *rules = row->registers;
	if (row->signal_frame || row->cfa.kind != CFI_REGISTER ||
	    row->cfa.offset != (int32_t)row->cfa.offset || rules[DWARF_RSP].kind != CFI_SAME ||
	    rules[DWARF_RIP].kind != CFI_AT_OFFSET || rules[DWARF_RIP].offset != -8)
		return false;
	step->cfa_base = row->cfa.base;
	step->cfa_offset = row->cfa.offset;
	for (size_t i = 0; i < G_N_ELEMENTS(preserved); i++) {
		const struct cfi_rule *rule = &rules[preserved[i]];
		if (rule->kind == CFI_SAME)
			continue;
		step->saved[i] = (int8_t)(rule->offset / 8);
		if (rule->kind != CFI_AT_OFFSET || !rule->offset ||
		    step->saved[i] * 8 != rule->offset)
			return false;
	}
	return true;
}

// The bottom of a stack that no rule marks as such.
static bool is_unmarked_bottom(struct module *module, uint64_t address, bool has_rule)
{
	if (!module->info.is_go)
		return !has_rule && module_is_start(module, address);
	const struct module_function *function = module_function_at(module, address);
	return function && function->symbol &&
	       (strcmp(function->symbol, "runtime.goexit.abi0") == 0 ||
		strcmp(function->symbol, "runtime.goexit") == 0 ||
		g_str_has_prefix(function->symbol, "runtime.mstart") ||
		g_str_has_prefix(function->symbol, "runtime.mcall"));
}

static const struct step *step_at(struct unwinder *unwinder, struct module *module,
				  uint64_t address)
{
	uint64_t hash = (address ^ (uintptr_t)module) * UINT64_C(0x9e3779b97f4a7c15);
	struct step *step = &unwinder->cache[hash >> (64 - CACHE_BITS)];
	if (step->address == address && step->module == module)
		return step;
	if (!g_hash_table_contains(unwinder->modules, module))
		g_hash_table_add(unwinder->modules, module_ref(module));
	g_free(step->row);
	*step = (struct step){ .module = module, .address = address };
	struct cfi_row row;
	bool has_rule = cfi_row_at(module, address, &row);
	step->is_go = module->info.is_go && !frame_table_find(module_eh_frame(module), address);
	if (is_unmarked_bottom(module, address, has_rule) ||
	    (has_rule && row.registers[DWARF_RIP].kind == CFI_UNDEFINED)) {
		step->kind = STEP_OUTERMOST;
	} else if (step->is_go && go_table_frame(module->file, address, &step->go)) {
		step->kind = STEP_GO;
	} else if (!has_rule) {
		step->kind = STEP_NO_RULE;
	} else if (make_plain(&row, step)) {
		step->kind = STEP_PLAIN;
	} else {
		step->kind = STEP_GENERAL;
		step->row = g_memdup2(&row, sizeof(row));
	}
	return step;
}

// Each take_ turns the registers of a frame into those of its caller, and sets the frame's CFA.

static bool take_plain(const struct step *step, struct unwind_target *target,
		       struct unwind_registers *registers, struct unwind_frame *frame)
{
	if (step->cfa_base == DWARF_RBP && !(registers->known & BIT(DWARF_RBP)) &&
	    frame_guess_base(target, frame, &registers->value[DWARF_RBP]))
		registers->known |= BIT(DWARF_RBP);
	if (!(registers->known & BIT(step->cfa_base)))
		return false;
	uint64_t sp = registers->value[DWARF_RSP];
	uint64_t cfa = frame->cfa = registers->value[step->cfa_base] + step->cfa_offset;
	registers->known &= PRESERVED_BITS;
	for (size_t i = 0; i < G_N_ELEMENTS(preserved); i++) {
		if (!step->saved[i])
			continue;
		uint64_t slot = cfa + step->saved[i] * 8;
		// A rule may outlast the pop in an epilogue, and a sample has nothing below sp.
		if (unwind_target_word(target, slot, &registers->value[preserved[i]]))
			registers->known |= BIT(preserved[i]);
		else if (slot >= sp)
			registers->known &= ~BIT(preserved[i]);
	}
	registers->value[DWARF_RSP] = cfa;
	registers->known |= BIT(DWARF_RSP) | BIT(DWARF_RIP);
	return cfa > sp && unwind_target_word(target, cfa - 8, &registers->value[DWARF_RIP]);
}

static bool apply_rule(const struct cfi_rule *rule, uint64_t cfa, struct unwind_target *target,
		       const struct unwind_registers *registers, uint64_t *value)
{
	*value = cfa;
	switch ((enum cfi_rule_kind)rule->kind) {
	case CFI_SAME:
	case CFI_UNDEFINED:
		return false;
	case CFI_AT_OFFSET:
		return unwind_target_word(target, cfa + rule->offset, value);
	case CFI_IS_OFFSET:
		*value += rule->offset;
		return true;
	case CFI_REGISTER:
		if (!(registers->known & BIT(rule->base)))
			return false;
		*value = registers->value[rule->base] + rule->offset;
		return true;
	case CFI_AT_EXPRESSION:
		return dwarf_expression_run(rule, target, registers, value) &&
		       unwind_target_word(target, *value, value);
	case CFI_IS_EXPRESSION:
		return dwarf_expression_run(rule, target, registers, value);
	}
	return false;
}

static bool take_general(const struct cfi_row *row, struct unwind_target *target,
			 struct unwind_registers *registers, struct unwind_frame *frame)
{
	uint64_t cfa;
	frame->signal_frame = row->signal_frame;
	if (!apply_rule(&row->cfa, 0, target, registers, &cfa))
		return false;
	frame->cfa = cfa;
	struct unwind_registers caller = *registers;
	caller.known &= PRESERVED_BITS;
	caller.known |= BIT(DWARF_RSP);
	caller.value[DWARF_RSP] = cfa;
	for (unsigned number = 0; number < DWARF_REGISTERS; number++) {
		const struct cfi_rule *rule = &row->registers[number];
		if (rule->kind == CFI_SAME)
			continue;
		if (apply_rule(rule, cfa, target, registers, &caller.value[number]))
			caller.known |= BIT(number);
		else
			caller.known &= ~BIT(number);
	}
	bool moved = caller.value[DWARF_RSP] != registers->value[DWARF_RSP] ||
		     caller.value[DWARF_RIP] != registers->value[DWARF_RIP];
	*registers = caller;
	return moved && (caller.known & BIT(DWARF_RIP)) && (caller.known & BIT(DWARF_RSP));
}

static bool take_frame_pointer(struct unwind_target *target, struct unwind_registers *registers,
			       struct unwind_frame *frame, bool any_stack)
{
	uint64_t base = registers->value[DWARF_RBP], next_base, pc;
	if (!(registers->known & BIT(DWARF_RBP)) || base % 8 ||
	    (any_stack ? base + 16 == frame->sp : base < frame->sp) ||
	    !unwind_target_word(target, base, &next_base) ||
	    !unwind_target_word(target, base + 8, &pc))
		return false;
	frame->cfa = base + 16;
	*registers = unwind_registers_at(pc, frame->cfa);
	registers->value[DWARF_RBP] = next_base;
	registers->known |= BIT(DWARF_RBP);
	return true;
}

// For a frame that has no frame pointer of its own, and has left its caller's as it was.
static bool take_return(struct unwind_target *target, struct unwind_registers *registers,
			struct unwind_frame *frame, uint64_t slot)
{
	registers->value[DWARF_RSP] = frame->cfa = slot + 8;
	registers->known &= PRESERVED_BITS;
	registers->known |= BIT(DWARF_RSP) | BIT(DWARF_RIP);
	return unwind_target_word(target, slot, &registers->value[DWARF_RIP]);
}

// The frame's size leads to the caller at every instruction, but only on one stack. The frame
// pointer leads across stacks, but skips the caller of a function that has not set it.
static bool take_go(const struct go_frame *go, bool interrupted, struct unwind_target *target,
		    struct unwind_registers *registers, struct unwind_frame *frame)
{
	bool has_base = registers->known & BIT(DWARF_RBP);
	uint64_t base = registers->value[DWARF_RBP], slot = frame->sp + go->size;
	frame->signal_frame = go->injected;
	if (has_base && go->size && base + 8 == slot)
		return take_frame_pointer(target, registers, frame, true);
	if (!go->switches_stack || (interrupted && frame_guess_returns_from(target, frame, slot)))
		return take_return(target, registers, frame, slot);
	if (go->size)
		return take_frame_pointer(target, registers, frame, true);
	return has_base && frame_guess_go_return(target, frame, go->grows_stack, base, &slot) &&
	       take_return(target, registers, frame, slot);
}

// The kernel's context is on top of the stack.
static bool take_signal_context(struct unwind_target *target, struct unwind_registers *registers,
				struct unwind_frame *frame)
{
	static const uint8_t places[DWARF_REGISTERS] = {
		REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
		REG_R9,	 REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
	};
	uint64_t saved = frame->sp + offsetof(ucontext_t, uc_mcontext.gregs);
	frame->signal_frame = true;
	for (size_t i = 0; i < DWARF_REGISTERS; i++)
		if (!unwind_target_word(target, saved + places[i] * sizeof(greg_t),
					&registers->value[i]))
			return false;
	registers->known = BIT(DWARF_REGISTERS) - 1;
	frame->cfa = registers->value[DWARF_RSP];
	return true;
}

static bool take_step(const struct step *step, bool interrupted, struct unwind_target *target,
		      struct unwind_registers *registers, struct unwind_frame *frame)
{
	if ((step->is_go || step->kind == STEP_NO_RULE) && frame->module &&
	    frame_guess_ends_signal(frame->module, frame->address + !interrupted))
		return take_signal_context(target, registers, frame);
	if (step->kind == STEP_GO)
		return take_go(&step->go, interrupted, target, registers, frame);
	// Go without a table has rules that neither lead across stacks nor restore the frame
	// pointer.
	bool by_frame_pointer = step->is_go && (registers->known & BIT(DWARF_RBP));
	if (step->kind == STEP_PLAIN && !by_frame_pointer)
		return take_plain(step, target, registers, frame);
	if (step->kind == STEP_GENERAL && !by_frame_pointer)
		return take_general(step->row, target, registers, frame);
	if (interrupted && frame_guess_returns_from(target, frame, frame->sp))
		return take_return(target, registers, frame, frame->sp);
	return take_frame_pointer(target, registers, frame, step->is_go);
}

size_t unwind(struct unwinder *unwinder, struct unwind_target *target,
	      const struct unwind_registers *start, struct unwind_frame *frames, size_t most,
	      bool *complete)
{
	static const struct step no_rule = { .kind = STEP_NO_RULE };
	struct unwind_registers registers = *start;
	bool interrupted = true, outermost = false;
	size_t count = 0;
	while (!outermost && count < most) {
		uint64_t pc = registers.value[DWARF_RIP], inside = pc - !interrupted, bias = 0;
		struct module *module = target->module_at(target, inside, &bias);
		struct unwind_frame *frame = &frames[count++];
		*frame = (struct unwind_frame){ .pc = pc,
						.address = module ? inside - bias : inside,
						.module = module,
						.sp = registers.value[DWARF_RSP] };
		const struct step *step = module && !target->frame_pointers_only ?
						  step_at(unwinder, module, frame->address) :
						  &no_rule;
		outermost = step->kind == STEP_OUTERMOST;
		if (outermost || !take_step(step, interrupted, target, &registers, frame))
			break;
		outermost = !registers.value[DWARF_RIP];
		interrupted = frame->signal_frame;
		// The kernel, not a call, put the trampoline's first byte on the stack.
		if (frame->signal_frame)
			frame->address = pc - bias;
	}
	if (complete)
		*complete = outermost;
	return count;
}
