#include "source/breakpoint_sites.h"

#include <Zydis/Zydis.h>

#include "source/place_check.h"
#include "symbols/cfi.h"

enum {
	GO_PROLOGUE_BYTES = 32
};

// One function's code, read from start to end.
struct sweep {
	struct module *module;
	const struct module_function *function;
	GPtrArray *pieces; // The function, and the cold parts that it has been seen to jump to.
	GArray *exits;
	uint64_t entry; // Where a call is seen exactly once.
	const char *doubt; // Why the exits are not certain, or NULL.
};

// Whether the return address may be on top of the stack, as it is at any exit.
static bool frame_may_be_gone(struct module *module, uint64_t address)
{
	struct cfi_row row;
	return !cfi_row_at(module, address, &row) ||
	       (row.cfa.kind == CFI_REGISTER && row.cfa.base == DWARF_RSP && row.cfa.offset == 8);
}

static void follow_jump(struct sweep *sweep, uint64_t address, uint64_t target, bool conditional)
{
	const struct module_function *owner = module_function_at(sweep->module, target);
	if (target == sweep->entry)
		sweep->doubt = "it loops back to its first instruction";
	if (owner && g_ptr_array_find(sweep->pieces, owner, NULL))
		return;
	if (owner && ((owner->flags & FUNCTION_COLD) || !frame_may_be_gone(sweep->module, address)))
		g_ptr_array_add(sweep->pieces, (void *)owner);
	else if (conditional)
		sweep->doubt = "it has a conditional tail call";
	else
		g_array_append_val(sweep->exits, address);
}

static void sweep_piece(struct sweep *sweep, const struct module_function *piece)
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	size_t size = 0;
	const uint8_t *code = module_bytes(sweep->module, piece->address, &size);
	size = code ? MIN(size, piece->size) : 0;
	bool is_go = module_info(sweep->module)->is_go;
	ZydisDecodedInstruction op;
	for (size_t at = 0; at < size; at += op.length) {
		if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, NULL, code + at, size - at,
							      &op))) {
			sweep->doubt = "its code cannot be decoded";
			return;
		}
		uint64_t address = piece->address + at;
		bool conditional = op.meta.category == ZYDIS_CATEGORY_COND_BR;
		// Go checks its stack first, and starts the function again after growing it.
		if (is_go && op.mnemonic == ZYDIS_MNEMONIC_JBE && at < GO_PROLOGUE_BYTES &&
		    sweep->entry == piece->address)
			sweep->entry = address + op.length;
		bool jumps = conditional || op.meta.category == ZYDIS_CATEGORY_UNCOND_BR;
		bool through_got = jumps && (op.attributes & ZYDIS_ATTRIB_IS_RELATIVE);
		if (jumps && op.raw.imm[0].is_relative)
			follow_jump(sweep, address, address + op.length + op.raw.imm[0].value.s,
				    conditional);
		else if (through_got || op.meta.category == ZYDIS_CATEGORY_RET)
			g_array_append_val(sweep->exits, address);
		else if (jumps && !is_go && frame_may_be_gone(sweep->module, address))
			sweep->doubt = "it has an indirect jump that may be a tail call";
	}
}

static bool add_function(GArray *sites, struct module *module,
			 const struct module_function *function, const struct watch *watch,
			 struct breakpoint_site site, GError **error)
{
	g_autoptr(GPtrArray) pieces = g_ptr_array_new();
	g_autoptr(GArray) exits = g_array_new(false, false, sizeof(uint64_t));
	g_ptr_array_add(pieces, (void *)function);
	struct sweep sweep = { module, function, pieces, exits, .entry = function->address };
	for (size_t i = 0; i < pieces->len; i++)
		sweep_piece(&sweep, pieces->pdata[i]);
	if (watch->needs_exits && (sweep.doubt || exits->len >= DEBUG_REGISTERS))
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"hardware breakpoints cannot time %s, because %s; use --source calls, or an interval between two functions",
			module_function_name(module, function),
			sweep.doubt ? sweep.doubt : "it has more than three exits");
	site.address = sweep.entry;
	site.is_timed = watch->needs_exits;
	g_array_append_val(sites, site);
	site.is_exit = true;
	for (size_t i = 0; i < exits->len && watch->needs_exits; i++) {
		site.address = g_array_index(exits, uint64_t, i);
		g_array_append_val(sites, site);
	}
	return true;
}

GArray *breakpoint_sites(const struct source_options *options, struct source_host *host,
			 struct module *module, bool is_main, GError **error)
{
	g_autoptr(GArray) sites = g_array_new(false, false, sizeof(struct breakpoint_site));
	for (uint32_t i = 0; i < options->watch_count; i++) {
		const struct watch *watch = options->watches[i];
		g_autoptr(GArray) places = watch_resolve(watch, module, is_main);
		places_warn(host, watch, module, places);
		for (size_t j = 0; j < places->len; j++) {
			struct watch_place place = g_array_index(places, struct watch_place, j);
			struct breakpoint_site site = { place.address, i,
							.is_go = module_info(module)->is_go };
			if (!place_check(watch, module, &place, error))
				return NULL;
			if (watch->kind != WATCH_FUNCTION)
				g_array_append_val(sites, site);
			else if (!add_function(sites, module, place.function, watch, site, error))
				return NULL;
		}
	}
	return g_steal_pointer(&sites);
}
