#include "source/breakpoint_sites.h"

#include <Zydis/Zydis.h>

#include "source/place_check.h"
#include "source/tail_call.h"
#include "symbols/cfi.h"

enum {
	GO_PROLOGUE_BYTES = 32,
	MOST_TAIL_CALLS = 8, // In a row.
};

struct way_out {
	uint64_t address;
	bool conditional;
};

// One function's code, read from start to end.
struct sweep {
	struct module *module;
	const struct module_function *function;
	GPtrArray *pieces; // The function, and the cold parts that it has been seen to jump to.
	GArray *exits; // Of struct way_out.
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
	else
		g_array_append_vals(sweep->exits, &(struct way_out){ address, conditional }, 1);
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
			g_array_append_vals(sweep->exits, &(struct way_out){ address, false }, 1);
		else if (jumps && !is_go && frame_may_be_gone(sweep->module, address))
			sweep->doubt = "it has an indirect jump that may be a tail call";
	}
}

// The caller frees `exits`.
static struct sweep sweep_function(struct module *module, const struct module_function *function)
{
	g_autoptr(GPtrArray) pieces = g_ptr_array_new();
	g_ptr_array_add(pieces, (void *)function);
	struct sweep sweep = { module, function, pieces,
			       g_array_new(false, false, sizeof(struct way_out)),
			       .entry = function->address };
	for (size_t i = 0; i < pieces->len; i++)
		sweep_piece(&sweep, pieces->pdata[i]);
	sweep.pieces = NULL;
	return sweep;
}

// The sites of one watched function.
struct timing {
	struct module *module;
	const GArray *places; // All those of its watch.
	struct breakpoint_site model;
	size_t depth; // How many tail calls in a row may be followed.
	GArray *sites;
	GPtrArray *reached; // The function, and its callees so far.
	GArray *unfollowed; // Of struct tail_call.
};

static bool is_place(const GArray *places, const struct module_function *function)
{
	for (size_t i = 0; i < places->len; i++)
		if (g_array_index(places, struct watch_place, i).function == function)
			return true;
	return false;
}

static const char *add_exits(struct timing *timing, const struct sweep *sweep, size_t depth);

// A callee's exits take the place of the jump. Returns why they cannot, or NULL.
static const char *add_callee(struct timing *timing, const struct module_function *callee,
			      size_t depth)
{
	if (timing->model.is_go)
		return "Go moves its stacks";
	if (g_ptr_array_find(timing->reached, callee, NULL))
		return NULL;
	if (depth > timing->depth || timing->sites->len > DEBUG_REGISTERS * DEBUG_REGISTERS)
		return "there are too few hardware breakpoints";
	size_t sites = timing->sites->len, reached = timing->reached->len,
	       unfollowed = timing->unfollowed->len;
	g_ptr_array_add(timing->reached, (void *)callee);
	struct sweep sweep = sweep_function(timing->module, callee);
	const char *doubt = add_exits(timing, &sweep, depth);
	g_array_unref(sweep.exits);
	if (doubt) {
		g_array_set_size(timing->sites, sites);
		g_ptr_array_set_size(timing->reached, (int)reached);
		g_array_set_size(timing->unfollowed, unfollowed);
	}
	return doubt;
}

// Returns why the exits cannot be watched, or NULL.
static const char *add_exits(struct timing *timing, const struct sweep *sweep, size_t depth)
{
	for (size_t i = 0; i < sweep->exits->len && !sweep->doubt; i++) {
		struct way_out way = g_array_index(sweep->exits, struct way_out, i);
		struct breakpoint_site site = timing->model;
		site.address = way.address;
		site.is_exit = true;
		site.in_callee = depth;
		struct tail_call call;
		if (tail_call_at(timing->module, sweep->function, way.address, &call)) {
			site.goes_on = is_place(timing->places, call.callee);
			if (call.callee && !site.goes_on)
				call.obstacle = add_callee(timing, call.callee, depth + 1);
			if (!call.obstacle)
				continue;
			if (!site.goes_on)
				g_array_append_val(timing->unfollowed, call);
		}
		if (way.conditional)
			return "it has a conditional tail call";
		g_array_append_val(timing->sites, site);
	}
	return sweep->doubt;
}

// One try at the sites of a module.
struct attempt {
	const struct source_options *options;
	struct module *module;
	const GPtrArray *places; // For each watch.
	size_t depth; // As in struct timing.
	struct source_host *host; // NULL unless the user is to be warned.
};

static bool add_function(const struct attempt *attempt, const struct module_function *function,
			 struct breakpoint_site site, GArray *all, GError **error)
{
	struct module *module = attempt->module;
	struct sweep sweep = sweep_function(module, function);
	G_GNUC_UNUSED g_autoptr(GArray) exits = sweep.exits;
	struct breakpoint_site entry = site;
	entry.address = sweep.entry;
	entry.is_timed = attempt->options->watches[site.watch]->needs_exits;
	g_array_append_val(all, entry);
	if (!entry.is_timed)
		return true;
	g_autoptr(GArray) sites = g_array_new(false, false, sizeof(struct breakpoint_site));
	g_autoptr(GPtrArray) reached = g_ptr_array_new();
	g_autoptr(GArray) unfollowed = g_array_new(false, false, sizeof(struct tail_call));
	struct timing timing = { module,    attempt->places->pdata[site.watch],
				 site,	    attempt->depth,
				 sites,	    reached,
				 unfollowed };
	const char *doubt = add_exits(&timing, &sweep, 0);
	if (doubt || sites->len >= DEBUG_REGISTERS)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"hardware breakpoints cannot time %s, because %s; use --source calls, or an interval between two functions",
			module_function_name(module, function),
			doubt ? doubt : "it has more than three exits");
	g_array_append_vals(all, sites->data, sites->len);
	if (attempt->host)
		tail_calls_warn(attempt->host, module, function, unfollowed);
	return true;
}

static GArray *find_sites(const struct attempt *attempt, GError **error)
{
	g_autoptr(GArray) sites = g_array_new(false, false, sizeof(struct breakpoint_site));
	for (uint32_t i = 0; i < attempt->options->watch_count; i++) {
		const struct watch *watch = attempt->options->watches[i];
		const GArray *places = attempt->places->pdata[i];
		if (attempt->host)
			places_warn(attempt->host, watch, attempt->module, places);
		for (size_t j = 0; j < places->len; j++) {
			struct watch_place place = g_array_index(places, struct watch_place, j);
			struct breakpoint_site site = {
				place.address, i, .is_go = module_info(attempt->module)->is_go
			};
			if (!place_check(watch, attempt->module, &place, error))
				return NULL;
			if (watch->kind != WATCH_FUNCTION)
				g_array_append_val(sites, site);
			else if (!add_function(attempt, place.function, site, sites, error))
				return NULL;
		}
	}
	return g_steal_pointer(&sites);
}

static bool fits_registers(const struct attempt *attempt)
{
	g_autoptr(GArray) sites = find_sites(attempt, NULL);
	g_autoptr(GHashTable) addresses = g_hash_table_new(g_int64_hash, g_int64_equal);
	for (size_t i = 0; sites && i < sites->len; i++)
		g_hash_table_add(addresses,
				 &g_array_index(sites, struct breakpoint_site, i).address);
	// The registers are the thread's, and watches without a place here need theirs elsewhere.
	size_t needed = g_hash_table_size(addresses);
	for (size_t i = 0; i < attempt->options->watch_count; i++) {
		const struct watch *watch = attempt->options->watches[i];
		if (watch->kind != WATCH_SIGNAL && !watch->optional &&
		    !((const GArray *)attempt->places->pdata[i])->len)
			needed += 1 + watch->needs_exits;
	}
	return sites && needed <= DEBUG_REGISTERS;
}

GArray *breakpoint_sites(const struct source_options *options, struct source_host *host,
			 struct module *module, bool is_main, GError **error)
{
	g_autoptr(GPtrArray) places = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	for (size_t i = 0; i < options->watch_count; i++)
		g_ptr_array_add(places, watch_resolve(options->watches[i], module, is_main));
	struct attempt attempt = { options, module, places, .depth = MOST_TAIL_CALLS };
	while (attempt.depth && !fits_registers(&attempt))
		attempt.depth--;
	attempt.host = host;
	return find_sites(&attempt, error);
}
