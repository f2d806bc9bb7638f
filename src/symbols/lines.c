#include "symbols/lines.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <gnu/libc-version.h>

#include "symbols/address_table.h"
#include "symbols/debug_info.h"

struct line_row {
	uint64_t address;
	bool is_statement;
};

struct line_search {
	const char *file;
	uint32_t line;
	uint32_t nearest; // The first line with code from `line` on, so far.
	GArray *rows; // Of that line.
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

// Whether any instruction belongs to the row, and not to a later one with the same address.
static bool row_has_code(Dwarf_Lines *rows, size_t index, uint64_t address)
{
	Dwarf_Addr next = 0;
	return dwarf_lineaddr(dwarf_onesrcline(rows, index + 1), &next) == 0 && next > address;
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
		// An address of 0 or 1 is that of discarded code.
		if (is_end || address <= 1 || (uint32_t)line < search->line ||
		    (uint32_t)line > search->nearest ||
		    !(is_statement || row_has_code(rows, i, address)) ||
		    !path_ends_with(dwarf_linesrc(row, NULL, NULL), folder, search->file))
			continue;
		if ((uint32_t)line < search->nearest)
			g_array_set_size(search->rows, 0);
		search->nearest = line;
		struct line_row found = { address, is_statement };
		g_array_append_val(search->rows, found);
	}
}

// Whether the function in whose source the nearest line stands began by the wanted line.
static bool is_same_function(const struct line_search *search, struct module *module,
			     uint64_t address)
{
	struct trace_function frames[MODULE_MAX_INLINED];
	size_t count = module_describe_address(module, address, frames);
	uint32_t first_line = 0;
	for (size_t i = 0; i < count; i++)
		if (frames[i].line <= search->nearest &&
		    path_ends_with(frames[i].file, NULL, search->file))
			first_line = MAX(first_line, frames[i].line);
	return first_line && first_line <= search->line;
}

// One for each function: its first statement, or else its first instruction of the line.
static GArray *choose_places(const struct line_search *search, struct module *module)
{
	GArray *places = g_array_new(false, false, sizeof(struct line_place));
	const struct line_row *rows = (struct line_row *)search->rows->data;
	size_t count = search->rows->len;
	bool has_statement = false;
	for (size_t i = 0; i < count; i++)
		has_statement |= rows[i].is_statement;
	for (size_t first = 0, end; first < count; first = end) {
		const struct module_function *function =
			module_function_at(module, rows[first].address);
		const struct line_row *best = &rows[first];
		for (end = first + 1;
		     end < count && module_function_at(module, rows[end].address) == function;
		     end++)
			if (rows[end].is_statement && !best->is_statement)
				best = &rows[end];
		// Without a statement, a cold part has only the rest of what began in its owner.
		if (!function ||
		    ((function->flags & FUNCTION_COLD) && has_statement && !best->is_statement))
			continue;
		struct line_place place = { best->address, search->nearest,
					    !best->is_statement && end - first > 1 };
		if (place.line == search->line || is_same_function(search, module, place.address))
			g_array_append_val(places, place);
	}
	return places;
}

GArray *module_line_places(struct module *module, const char *file, uint32_t line)
{
	while (g_str_has_prefix(file, "./") || g_str_has_prefix(file, "../"))
		file = strchr(file, '/') + 1;
	g_autoptr(GArray) all = g_array_new(false, false, sizeof(struct line_row));
	struct line_search search = { file, line, UINT32_MAX, all };
	struct debug_info *info = module_debug_info(module);
	g_mutex_lock(&module->library_lock);
	for (size_t i = 0; info && i < info->units->len; i++)
		search_unit(&search, &g_array_index(info->units, struct debug_unit, i).die);
	g_mutex_unlock(&module->library_lock);

	address_table_sort(all);
	return choose_places(&search, module);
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
