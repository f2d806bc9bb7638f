#include "symbols/lines.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <gnu/libc-version.h>

#include "symbols/address_table.h"
#include "symbols/debug_info.h"

struct line_search {
	const char *file;
	uint32_t line;
	uint32_t nearest; // The first line with code from `line` on, so far.
	GArray *addresses; // Of that line.
};

static bool path_ends_with(const char *path, const char *folder, const char *tail)
{
	if (!path)
		return false;
	const char *slash = strrchr(tail, '/');
	if (!g_str_has_suffix(path, slash ? slash + 1 : tail))
		return false;
	g_autofree char *whole =
		g_canonicalize_filename(path, folder && g_path_is_absolute(folder) ? folder : "/");
	if (!g_str_has_suffix(whole, tail))
		return false;
	size_t before = strlen(whole) - strlen(tail);
	return !before || whole[before - 1] == '/';
}

static void search_unit(struct line_search *search, Dwarf_Die *unit)
{
	Dwarf_Lines *rows;
	size_t count;
	if (dwarf_getsrclines(unit, &rows, &count) != 0)
		return;
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(rows, i);
		int line = 0;
		bool is_statement = false, is_end = false;
		Dwarf_Addr address = 0;
		dwarf_lineno(row, &line);
		dwarf_linebeginstatement(row, &is_statement);
		dwarf_lineendsequence(row, &is_end);
		dwarf_lineaddr(row, &address);
		if (!is_statement || is_end || (uint32_t)line < search->line ||
		    (uint32_t)line > search->nearest ||
		    !path_ends_with(dwarf_linesrc(row, NULL, NULL), folder, search->file))
			continue;
		if ((uint32_t)line < search->nearest)
			g_array_set_size(search->addresses, 0);
		search->nearest = line;
		g_array_append_val(search->addresses, address);
	}
}

GArray *module_line_addresses(struct module *module, const char *file, uint32_t line,
			      uint32_t *found_line)
{
	while (g_str_has_prefix(file, "./") || g_str_has_prefix(file, "../"))
		file = strchr(file, '/') + 1;
	g_autoptr(GArray) all = g_array_new(false, false, sizeof(uint64_t));
	struct line_search search = { file, line, UINT32_MAX, all };
	struct debug_info *info = module_debug_info(module);
	g_mutex_lock(&module->library_lock);
	for (size_t i = 0; info && i < info->units->len; i++)
		search_unit(&search, &g_array_index(info->units, struct debug_unit, i).die);
	g_mutex_unlock(&module->library_lock);

	address_table_sort(all);
	GArray *firsts = g_array_new(false, false, sizeof(uint64_t));
	const struct module_function *previous = NULL;
	for (size_t i = 0; i < all->len; i++) {
		uint64_t address = g_array_index(all, uint64_t, i);
		const struct module_function *function = module_function_at(module, address);
		if (function && function != previous)
			g_array_append_val(firsts, address);
		previous = function;
	}
	if (found_line)
		*found_line = firsts->len ? search.nearest : line;
	return firsts;
}

bool module_has_dwarf(struct module *module)
{
	return module_debug_info(module);
}

void module_prepare_libc(const struct module_search *search)
{
	const char *servers = g_getenv("DEBUGINFOD_URLS");
	Dl_info libc;
	if ((servers && *servers) || !dladdr(gnu_get_libc_version(), &libc))
		return;
	g_autoptr(module_t) module = module_open(libc.dli_fname, search, NULL);
	if (module)
		module_debug_info(module);
}
