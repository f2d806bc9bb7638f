#include "calls/plan_policy.h"

#include <elf.h>

#include "base/cursor.h"

// These return twice, return elsewhere, or run on a stack that is not yet or no longer theirs.
// Most would be caught by their instructions too. Leading underscores do not count.
static const char *const stack_changers[] = {
	"start",
	"vfork",
	"libc_vfork",
	"clone",
	"clone3",
	"setjmp",
	"sigsetjmp",
	"longjmp",
	"longjmp_chk",
	"longjmp_cancel",
	"getcontext",
	"setcontext",
	"swapcontext",
	"start_context",
	"push___start_context",
	"unmapself",
	"morestack",
	"morestack_non_split",
	"syscall_cancel_arch",
	"syscall_cp_asm",
	"Unwind_RaiseException",
	"Unwind_Resume",
	"Unwind_Resume_or_Rethrow",
	"Unwind_ForcedUnwind",
	NULL,
};

static struct cursor cursor_at(struct module *module, uint64_t address)
{
	size_t available = 0;
	const uint8_t *bytes = module_bytes(module, address, &available);
	return cursor_over(bytes, bytes ? available : 0, "module");
}

static bool has_text_relocations(struct module *module)
{
	uint64_t dynamic = module_info(module)->dynamic;
	if (!dynamic)
		return false;
	struct cursor c = cursor_at(module, dynamic);
	for (uint64_t tag; (tag = cursor_u64(&c)) != DT_NULL;) {
		uint64_t value = cursor_u64(&c);
		if (tag == DT_TEXTREL || (tag == DT_FLAGS && value & DF_TEXTREL))
			return true;
	}
	return false;
}

enum reason policy_refusal(struct module *module)
{
	const struct module_info *info = module_info(module);
	if (info->is_go)
		return REASON_GO;
	if (info->is_vdso)
		return REASON_VDSO;
	struct module_section sleds;
	if (module_section(module, "xray_instr_map", &sleds))
		return REASON_SELF_PATCH;
	return has_text_relocations(module) ? REASON_TEXT_RELOCATIONS : REASON_NONE;
}

static bool has_soname(struct module *module, const char *prefix)
{
	const char *soname = module_info(module)->soname;
	return soname && g_str_has_prefix(soname, prefix);
}

static bool is_loader(struct module *module)
{
	return has_soname(module, "ld-linux") || has_soname(module, "libc.musl") ||
	       g_str_has_prefix(module_info(module)->name, "ld-musl");
}

bool policy_wants_names(struct module *module)
{
	return has_soname(module, "libc.so");
}

uint32_t policy_loader_function(struct module *module)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	uint64_t address;
	const struct module_function *found =
		module_symbol_address(module, "_dl_debug_state", &address) ?
			module_function_at(module, address) :
			NULL;
	return found && found->address == address ? (uint32_t)(found - functions) : NO_FUNCTION;
}

static enum reason judge_name(const char *name)
{
	if (g_str_has_prefix(name, "_Z"))
		return REASON_NONE;
	const char *bare = name + strspn(name, "_");
	if (g_str_has_prefix(bare, "GI_"))
		bare += 2 + strspn(bare + 2, "_");
	// A program's own start() or clone() is an ordinary function.
	if (bare == name && (g_str_equal(name, "start") || g_str_equal(name, "morestack")))
		return REASON_NONE;
	return g_strv_contains(stack_changers, bare) ? REASON_STACK : REASON_NONE;
}

static enum reason judge_function(const struct module_function *function, uint64_t entry)
{
	if (function->flags & FUNCTION_PLT)
		return REASON_PLT;
	if (function->flags & FUNCTION_SIGNAL_FRAME)
		return REASON_SIGNAL_RETURN;
	if (function->address == entry)
		return REASON_STACK;
	return function->symbol ? judge_name(function->symbol) : REASON_NONE;
}

static void judge_range(struct module *module, struct verdict *verdicts, uint64_t start,
			uint64_t end, enum reason reason)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	size_t low = 0, high = count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (functions[middle].address + functions[middle].size <= start)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t i = low; i < count && functions[i].address < end; i++)
		verdicts[i].reason = reason;
}

// The kernel restarts a sequence by the address at which it was interrupted.
static void judge_restartable_sequences(struct module *module, struct verdict *verdicts)
{
	struct module_section section;
	if (!module_section(module, "__rseq_cs", &section) || !section.data)
		return;
	bool relocated = false;
	struct cursor c = cursor_over(section.data, section.size, "rseq descriptors");
	while (cursor_left(&c) >= 32) {
		cursor_u64(&c); // Version and flags.
		uint64_t start = cursor_u64(&c), length = cursor_u64(&c), abort = cursor_u64(&c);
		relocated |= !start;
		judge_range(module, verdicts, start, start + MIN(length, 4096), REASON_RSEQ);
		judge_range(module, verdicts, abort, abort + 1, REASON_RSEQ);
	}
	// Some linkers leave the addresses to relocations alone.
	struct module_section relocations;
	if (!relocated || !module_section(module, ".rela.dyn", &relocations) || !relocations.data)
		return;
	c = cursor_over(relocations.data, relocations.size, "relocations");
	while (cursor_left(&c) >= sizeof(Elf64_Rela)) {
		Elf64_Rela relocation;
		cursor_copy(&c, &relocation, sizeof(relocation));
		if (relocation.r_offset - section.address < section.size)
			judge_range(module, verdicts, relocation.r_addend,
				    (uint64_t)relocation.r_addend + 1, REASON_RSEQ);
	}
}

// BoringSSL's FIPS module hashes its own text when it starts.
static void judge_hashed_text(struct module *module, struct verdict *verdicts)
{
	uint64_t start, end;
	if (module_symbol_address(module, "BORINGSSL_bcm_text_start", &start) &&
	    module_symbol_address(module, "BORINGSSL_bcm_text_end", &end))
		judge_range(module, verdicts, start, end, REASON_SELF_CHECK);
}

static bool is_named_as_builtin(const struct module_function *function)
{
	return function->symbol && g_str_has_prefix(function->symbol, "Builtins_");
}

// V8 maps its builtins from the file again, beside the code that it compiles, which calls them
// there, where no edit shows. If it cannot, it copies them from memory, and then the jumps would go
// astray.
static void judge_v8_builtins(struct module *module, struct verdict *verdicts)
{
	uint64_t address;
	if (!module_symbol_address(module, "Builtins_Abort", &address))
		return;
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	for (size_t i = 0; i < count; i++)
		if (is_named_as_builtin(&functions[i]))
			verdicts[i].reason = REASON_V8;
}

void policy_judge(struct module *module, struct verdict *verdicts)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	bool loader = is_loader(module);
	bool has_builtins = false;
	uint64_t covered = 0;
	for (size_t i = 0; i < count; i++) {
		const struct module_function *function = &functions[i];
		uint64_t end = function->address + function->size;
		enum reason reason = judge_function(function, module_info(module)->entry);
		has_builtins |= is_named_as_builtin(function);
		if (loader && reason != REASON_PLT)
			reason = REASON_LOADER;
		if (!reason && (function->address < covered ||
				(i + 1 < count && functions[i + 1].address < end)))
			reason = REASON_OVERLAP;
		verdicts[i].reason = reason;
		covered = MAX(covered, end);
	}
	if (has_builtins)
		judge_v8_builtins(module, verdicts);
	judge_restartable_sequences(module, verdicts);
	judge_hashed_text(module, verdicts);
}
