#include "symbols/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "symbols/address_table.h"
#include "symbols/debug_file.h"

enum {
	MOST_NESTING = 200
};

struct unit_range {
	uint64_t start, end;
	size_t unit;
};

struct function_range {
	uint64_t start, end;
	Dwarf_Die die;
};

static Dwarf *dwarf_of(struct elf_file *file)
{
	if (!file ||
	    !(elf_file_section(file, ".debug_info") || elf_file_section(file, ".zdebug_info") ||
	      elf_file_section(file, ".debug_str")))
		return NULL;
	Elf *elf = elf_file_dwarf_handle(file);
	return elf ? dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
}

static void open_shared_part(struct module *module, struct debug_info *info)
{
	const char *path;
	const void *id;
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(info->dwarf, &path, &id);
	if (size < 2)
		return;
	g_autoptr(GString) build_id = g_string_new(NULL);
	for (ssize_t i = 0; i < size; i++)
		g_string_append_printf(build_id, "%02x", ((const uint8_t *)id)[i]);
	info->shared_file = debug_file_open_shared(module, path, build_id->str);
	info->shared = dwarf_of(info->shared_file);
	if (info->shared)
		dwarf_setalt(info->dwarf, info->shared);
}

// Clang writes no .debug_aranges, so the units themselves are asked.
static void index_units(struct debug_info *info)
{
	Dwarf_CU *cu = NULL;
	uint8_t type;
	struct debug_unit unit = { 0 };
	while (dwarf_get_units(info->dwarf, cu, &cu, NULL, &type, &unit.die, &unit.content) == 0) {
		if (type != DW_UT_compile && type != DW_UT_skeleton)
			continue;
		if (type == DW_UT_compile || !unit.content.addr)
			unit.content = unit.die;
		struct unit_range range = { .unit = info->units->len };
		Dwarf_Addr base;
		for (ptrdiff_t at = 0;
		     (at = dwarf_ranges(&unit.die, at, &base, &range.start, &range.end)) > 0;)
			if (range.start > 1 && range.start < range.end) // Else discarded code.
				g_array_append_val(info->ranges, range);
		g_array_append_val(info->units, unit);
	}
	address_table_sort(info->ranges);
}

static void debug_unit_clear(void *unit)
{
	g_clear_pointer(&((struct debug_unit *)unit)->functions, g_array_unref);
}

static void *debug_info_load(struct module *module)
{
	struct elf_file *debug = module_debug_file(module);
	lock_for_scope(&module->library_lock);
	Dwarf *dwarf = dwarf_of(module->file);
	if (!dwarf)
		dwarf = dwarf_of(debug);
	if (!dwarf)
		return NULL;
	struct debug_info *info = g_new0(struct debug_info, 1);
	info->dwarf = dwarf;
	info->units = g_array_new(false, false, sizeof(struct debug_unit));
	g_array_set_clear_func(info->units, debug_unit_clear);
	info->ranges = g_array_new(false, false, sizeof(struct unit_range));
	open_shared_part(module, info);
	index_units(info);
	return info;
}

static void debug_info_free(void *data)
{
	struct debug_info *info = data;
	g_array_unref(info->units);
	g_array_unref(info->ranges);
	dwarf_end(info->dwarf);
	dwarf_end(info->shared);
	elf_file_free(info->shared_file);
	g_free(info);
}

struct debug_info *module_debug_info(struct module *module)
{
	return module_lazy(module, &module->debug_info, debug_info_load, debug_info_free);
}

struct debug_unit *debug_info_unit_at(struct debug_info *info, uint64_t address)
{
	size_t rank = address_table_rank(info->ranges, address);
	const struct unit_range *range =
		rank ? &g_array_index(info->ranges, struct unit_range, rank - 1) : NULL;
	if (!range || address >= range->end)
		return NULL;
	return &g_array_index(info->units, struct debug_unit, range->unit);
}

// `thorough` also looks inside functions and types, where local classes, lambdas and Rust's
// methods can be.
static void index_functions(GArray *functions, Dwarf_Die *parent, bool thorough, unsigned depth)
{
	struct function_range range;
	Dwarf_Die *die = &range.die;
	if (depth > MOST_NESTING || dwarf_child(parent, die) != 0)
		return;
	do {
		int tag = dwarf_tag(die);
		Dwarf_Addr base;
		for (ptrdiff_t at = 0;
		     tag == DW_TAG_subprogram &&
		     (at = dwarf_ranges(die, at, &base, &range.start, &range.end)) > 0;)
			if (range.start > 1 && range.start < range.end)
				g_array_append_val(functions, range);
		if (tag == DW_TAG_namespace || tag == DW_TAG_module ||
		    (thorough && (tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block ||
				  tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
				  tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type)))
			index_functions(functions, die, thorough, depth + 1);
	} while (dwarf_siblingof(die, die) == 0);
}

static const GArray *unit_functions(struct debug_unit *unit)
{
	if (!unit->functions) {
		int language = dwarf_srclang(&unit->content);
		bool is_c = language == DW_LANG_C89 || language == DW_LANG_C99 ||
			    language == DW_LANG_C11;
		unit->functions = g_array_new(false, false, sizeof(struct function_range));
		index_functions(unit->functions, &unit->content, !is_c, 0);
		address_table_sort(unit->functions);
	}
	return unit->functions;
}

bool debug_unit_function_at(struct debug_unit *unit, uint64_t address, Dwarf_Die *function)
{
	const GArray *functions = unit_functions(unit);
	size_t rank = address_table_rank(functions, address);
	if (!rank || address >= g_array_index(functions, struct function_range, rank - 1).end)
		return false;
	*function = g_array_index(functions, struct function_range, rank - 1).die;
	return true;
}

const char *die_symbol(Dwarf_Die *die)
{
	static const int names[] = { DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name };
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		Dwarf_Attribute attribute;
		const char *name =
			dwarf_formstring(dwarf_attr_integrate(die, names[i], &attribute));
		if (name)
			return name;
	}
	return NULL;
}

static bool has_inlined(Dwarf_Die *scope, bool (*wanted)(const char *, const void *),
			const void *context, unsigned depth)
{
	Dwarf_Die die;
	if (depth > MOST_NESTING || dwarf_child(scope, &die) != 0)
		return false;
	do {
		int tag = dwarf_tag(&die);
		if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block)
			continue;
		const char *symbol = tag == DW_TAG_inlined_subroutine ? die_symbol(&die) : NULL;
		if ((symbol && wanted(symbol, context)) ||
		    has_inlined(&die, wanted, context, depth + 1))
			return true;
	} while (dwarf_siblingof(&die, &die) == 0);
	return false;
}

static void search_unit(struct debug_unit *unit, const struct inline_search *search,
			GArray *addresses)
{
	const GArray *functions = unit_functions(unit);
	for (size_t i = 0; i < functions->len && addresses->len < search->most; i++) {
		struct function_range range = g_array_index(functions, struct function_range, i);
		if (!has_inlined(&range.die, search->wanted, search->context, 0))
			continue;
		// A function's clones, and its recursion, hold copies of it too.
		const char *symbol = die_symbol(&range.die);
		if (!symbol || !search->wanted(symbol, search->context))
			g_array_append_val(addresses, range.start);
	}
}

GArray *module_inlined_into(struct module *module, const struct inline_search *search)
{
	GArray *addresses = g_array_new(false, false, sizeof(uint64_t));
	struct debug_info *info = module_debug_info(module);
	lock_for_scope(&module->library_lock);
	struct debug_unit *first = info ? debug_info_unit_at(info, search->near) : NULL;
	if (first)
		search_unit(first, search, addresses);
	for (size_t i = 0; info && i < info->units->len && addresses->len < search->most; i++) {
		struct debug_unit *unit = &g_array_index(info->units, struct debug_unit, i);
		if (search->may_go_on && !search->may_go_on())
			break;
		if (unit != first)
			search_unit(unit, search, addresses);
	}
	return addresses;
}
