// Names, files and lines for the functions at an address.
#include <dwarf.h>

#include "symbols/debug_info.h"
#include "symbols/demangle.h"

static void set_file(struct module *module, struct debug_unit *unit, const char *file, int line,
		     struct trace_function *description)
{
	if (!file)
		return;
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(&unit->die, DW_AT_comp_dir, &attribute));
	g_autofree char *whole = NULL;
	if (g_path_is_absolute(file))
		whole = g_canonicalize_filename(file, "/");
	else if (folder && g_path_is_absolute(folder))
		whole = g_canonicalize_filename(file, folder);
	description->file = whole ? module_keep(module, whole) : file;
	description->line = MAX(line, 0);
}

// dwarf_decl_file() takes file number zero for none, but since DWARF 5 it is the unit's own.
static const char *declared_file(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number;
	Dwarf_Half version;
	Dwarf_Die unit;
	Dwarf_Files *files;
	if (dwarf_formudata(dwarf_attr_integrate(die, DW_AT_decl_file, &attribute), &number) != 0 ||
	    !dwarf_cu_die(attribute.cu, &unit, &version, NULL, NULL, NULL, NULL, NULL) ||
	    (!number && version < 5) || dwarf_getsrcfiles(&unit, &files, NULL) != 0)
		return NULL;
	return dwarf_filesrc(files, number, NULL, NULL);
}

static void set_declaration(struct module *module, struct debug_unit *unit, Dwarf_Die *die,
			    struct trace_function *description)
{
	int line = 0;
	dwarf_decl_line(die, &line);
	set_file(module, unit, declared_file(die), line, description);
}

static struct trace_function described(const struct module *module, const char *name,
				       const char *symbol)
{
	return (struct trace_function){ .name = name,
					.symbol = symbol && symbol != name ? symbol : "",
					.module = module->info.name,
					.file = "" };
}

void module_describe(struct module *module, const struct module_function *function,
		     struct trace_function *description)
{
	*description = described(module, module_function_name(module, function), function->symbol);
	struct debug_info *info = module_debug_info(module);
	lock_for_scope(&module->library_lock);
	struct debug_unit *unit = info ? debug_info_unit_at(info, function->address) : NULL;
	if (!unit)
		return;
	Dwarf_Die die;
	if (debug_unit_function_at(unit, function->address, &die))
		set_declaration(module, unit, &die, description);
	if (*description->file)
		return;
	Dwarf_Line *row = dwarf_getsrc_die(&unit->die, function->address);
	int line;
	if (row && dwarf_lineno(row, &line) == 0)
		set_file(module, unit, dwarf_linesrc(row, NULL, NULL), line, description);
}

// Moves to the block or inlined call within `scope` that covers the address.
static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
	Dwarf_Die die;
	if (dwarf_child(scope, &die) != 0)
		return false;
	do {
		int tag = dwarf_tag(&die);
		if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
		    dwarf_haspc(&die, address) == 1) {
			*scope = die;
			return true;
		}
	} while (dwarf_siblingof(&die, &die) == 0);
	return false;
}

size_t module_describe_address(struct module *module, uint64_t address,
			       struct trace_function frames[static MODULE_MAX_INLINED])
{
	const struct module_function *function = module_function_at(module, address);
	module_describe(module,
			function ? function : &(struct module_function){ .address = address },
			frames);
	size_t count = 1;
	struct debug_info *info = module_debug_info(module);
	lock_for_scope(&module->library_lock);
	struct debug_unit *unit = info ? debug_info_unit_at(info, address) : NULL;
	Dwarf_Die scope;
	if (!unit || !debug_unit_function_at(unit, address, &scope))
		return count;
	while (count < MODULE_MAX_INLINED && enter_scope(&scope, address)) {
		const char *symbol =
			dwarf_tag(&scope) == DW_TAG_inlined_subroutine ? die_symbol(&scope) : NULL;
		if (!symbol)
			continue;
		g_autofree char *name = demangle(symbol);
		frames[count] =
			described(module, name ? module_keep(module, name) : symbol, symbol);
		set_declaration(module, unit, &scope, &frames[count++]);
	}
	return count;
}
