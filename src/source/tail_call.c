#include "source/tail_call.h"

#include <Zydis/Zydis.h>

#include "symbols/linkage.h"

enum {
	MOST_NAMED = 3
};

static bool decode(struct module *module, uint64_t address, ZydisDecodedInstruction *op)
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	size_t size = 0;
	const uint8_t *code = module_bytes(module, address, &size);
	return code && ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, code, size, op));
}

static uint64_t after_endbr(struct module *module, uint64_t address)
{
	ZydisDecodedInstruction op;
	bool has_one = decode(module, address, &op) && op.mnemonic == ZYDIS_MNEMONIC_ENDBR64;
	return address + (has_one ? op.length : 0);
}

// What `jmp *word(%rip)` goes through. Nothing for any other instruction.
static struct linkage linkage_of(struct module *module, uint64_t address)
{
	ZydisDecodedInstruction op;
	if (!decode(module, address, &op) || op.mnemonic != ZYDIS_MNEMONIC_JMP ||
	    op.raw.imm[0].is_relative || !(op.attributes & ZYDIS_ATTRIB_IS_RELATIVE))
		return (struct linkage){ 0 };
	return module_linkage(module, address + op.length + op.raw.disp.value);
}

bool tail_call_at(struct module *module, const struct module_function *from, uint64_t address,
		  struct tail_call *call)
{
	*call = (struct tail_call){ from, .obstacle = "its target is not known before it runs" };
	ZydisDecodedInstruction op;
	if (!decode(module, address, &op))
		return true;
	if (op.meta.category == ZYDIS_CATEGORY_RET)
		return false;
	uint64_t target = address + op.length + op.raw.imm[0].value.s;
	const struct module_function *owner =
		op.raw.imm[0].is_relative ? module_function_at(module, target) : NULL;
	if (owner && !(owner->flags & FUNCTION_PLT)) {
		call->name = module_function_name(module, owner);
		call->obstacle = "it jumps into that function's middle";
		if (target <= after_endbr(module, owner->address))
			call->callee = owner;
		return true;
	}
	struct linkage linkage = linkage_of(module, owner ? after_endbr(module, target) : address);
	call->callee = linkage.function;
	call->name =
		linkage.function ? module_function_name(module, linkage.function) : linkage.symbol;
	if (linkage.symbol)
		call->obstacle = "the loader finds that, in any module";
	return true;
}

static char *describe(struct module *module, const struct module_function *watched,
		      const struct tail_call *call)
{
	bool is_own = call->from == watched;
	return g_strdup_printf("%s%s%s%s%s, because %s", call->name ? "to " : "through a pointer",
			       call->name ? call->name : "", is_own ? "" : " (made by ",
			       is_own ? "" : module_function_name(module, call->from),
			       is_own ? "" : ")", call->obstacle);
}

void tail_calls_warn(struct source_host *host, struct module *module,
		     const struct module_function *watched, const GArray *unfollowed)
{
	g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GString) list = g_string_new(NULL);
	for (size_t i = 0; i < unfollowed->len; i++) {
		char *text =
			describe(module, watched, &g_array_index(unfollowed, struct tail_call, i));
		if (g_hash_table_add(seen, text) && g_hash_table_size(seen) <= MOST_NAMED)
			g_string_append_printf(list, "%s%s", list->len ? "; " : "", text);
	}
	if (g_hash_table_size(seen) > MOST_NAMED)
		g_string_append_printf(list, "; and %u more", g_hash_table_size(seen) - MOST_NAMED);
	if (list->len)
		source_warn(
			host,
			"%s may end in a tail call whose time is not counted: %s. To time that too, watch the callee, or a caller",
			module_function_name(module, watched), list->str);
}
