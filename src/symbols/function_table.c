// Merges a module's symbols and unwind records into one list of functions.
#include <inttypes.h>

#include "base/parallel.h"
#include "symbols/address_table.h"
#include "symbols/debug_file.h"
#include "symbols/demangle.h"
#include "symbols/frame_table.h"
#include "symbols/go_table.h"

enum {
	LARGE_FILE_BYTES = 1 << 20
};

struct symbol {
	uint64_t address;
	const char *name;
	uint32_t size;
	uint8_t type, binding;
	bool is_cold;
};

struct code_range {
	uint64_t start, end;
	bool is_plt;
};

struct function_table {
	GArray *functions;
	GPtrArray *names; // Those of function i run from first_name[i] to first_name[i + 1].
	GArray *first_name;
};

// The executable sections or, in a file without sections, segments.
static GArray *list_code(const struct module *module)
{
	GArray *code = g_array_new(false, false, sizeof(struct code_range));
	const GArray *sections = module->file->sections;
	for (size_t i = 0; i < sections->len; i++) {
		const struct elf_section *section = &g_array_index(sections, struct elf_section, i);
		struct code_range range = { section->address, section->address + section->size,
					    g_str_has_prefix(section->name, ".plt") ||
						    strcmp(section->name, ".iplt") == 0 };
		if ((section->flags & SHF_EXECINSTR) && section->size &&
		    section->size <= elf_file_at(module->file, section->address).size)
			g_array_append_val(code, range);
	}
	bool has_sections = code->len;
	for (size_t i = 0; !has_sections && i < module->info.segment_count; i++) {
		const struct module_segment *segment = &module->info.segments[i];
		struct code_range range = { segment->address, segment->address + segment->file_size,
					    false };
		if (segment->flags & PF_X)
			g_array_append_val(code, range);
	}
	address_table_sort(code);
	return code;
}

static const struct code_range *code_at(const GArray *code, uint64_t address)
{
	size_t rank = address_table_rank(code, address);
	if (!rank || address >= g_array_index(code, struct code_range, rank - 1).end)
		return NULL;
	return &g_array_index(code, struct code_range, rank - 1);
}

static bool is_cold_name(const char *name)
{
	const char *mark = strstr(name, ".cold");
	return mark && (mark[5] == '\0' || mark[5] == '.');
}

// Names are looked at here, in the order of the string table: later each would miss the cache.
static void add_symbols(struct module *module, GArray *symbols, struct elf_symbols table)
{
	for (Elf64_Sym entry; elf_symbols_next(&table, &entry);) {
		uint8_t type = ELF64_ST_TYPE(entry.st_info);
		if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
		    entry.st_shndx == SHN_UNDEF || entry.st_shndx == SHN_ABS)
			continue;
		const char *name = elf_string(table.strings, entry.st_name);
		const char *mark = strpbrk(name, ".@");
		const char *version = mark ? strchr(mark, '@') : NULL;
		if (version) {
			g_autofree char *bare = g_strndup(name, version - name);
			name = module_keep(module, bare);
		}
		struct symbol symbol = { entry.st_value,
					 name,
					 MIN(entry.st_size, UINT32_MAX),
					 type,
					 ELF64_ST_BIND(entry.st_info),
					 mark && is_cold_name(name) };
		if (*name)
			g_array_append_val(symbols, symbol);
	}
}

static void add_go_function(uint64_t address, uint32_t size, const char *name, void *symbols)
{
	struct symbol symbol = { address, name, size, STT_FUNC, STB_GLOBAL, false };
	if (*name)
		g_array_append_val(symbols, symbol);
}

static GArray *list_symbols(struct module *module)
{
	struct elf_symbols full = elf_file_symbols(module->file, SHT_SYMTAB);
	struct elf_symbols separate = elf_file_symbols(module_debug_file(module), SHT_SYMTAB);
	struct elf_symbols dynamic = elf_file_symbols(module->file, SHT_DYNSYM);
	if (separate.entries.size > full.entries.size)
		full = separate;
	GArray *symbols = g_array_sized_new(false, false, sizeof(struct symbol),
					    full.entries.size / sizeof(Elf64_Sym));
	add_symbols(module, symbols, full);
	if (!symbols->len)
		go_table_each(module->file, add_go_function, symbols);
	// The full table repeats the dynamic one, unless it was stripped in part.
	if (full.entries.size <= dynamic.entries.size)
		add_symbols(module, symbols, dynamic);
	address_table_sort(symbols);
	return symbols;
}

// Lower is better: `free` before `cfree`, `__libc_free` and `__GI___libc_free`.
static uint64_t name_rank(const struct symbol *symbol)
{
	const char *name = symbol->name;
	uint64_t underscores = strspn(name, "_");
	return (uint64_t)(symbol->type == STT_NOTYPE) << 43 |
	       (uint64_t)(symbol->binding == STB_LOCAL) << 42 | MIN(underscores, 3) << 40 |
	       (uint64_t)(symbol->binding == STB_WEAK) << 39 | strlen(name);
}

static bool has_name(const GPtrArray *names, size_t first, const char *name)
{
	// Identical code folding can give one function thousands of names; a repeat is harmless.
	for (size_t i = first; i < MIN(names->len, first + 32); i++)
		if (strcmp(names->pdata[i], name) == 0)
			return true;
	return false;
}

// Adds the names of the symbols at one address, the best first.
static void add_names(GPtrArray *names, const struct symbol *symbols, size_t count)
{
	size_t first = names->len, best = first;
	uint64_t best_rank = UINT64_MAX;
	for (size_t i = 0; i < count; i++) {
		const char *name = symbols[i].name;
		if (has_name(names, first, name))
			continue;
		uint64_t rank = count > 1 ? name_rank(&symbols[i]) : 0;
		if (rank < best_rank) {
			best_rank = rank;
			best = names->len;
		}
		g_ptr_array_add(names, (char *)name);
	}
	if (best != first) {
		void *name = names->pdata[best];
		names->pdata[best] = names->pdata[first];
		names->pdata[first] = name;
	}
}

// Walks the symbols and the unwind records side by side.
struct function_merge {
	struct function_table *table;
	const struct frame_table *frames;
	const GArray *code;
	const struct frame_entry *frame; // The last that starts at or before the current address.
	size_t count; // Of the functions so far. The table's arrays have room for all.
	uint64_t covered_to; // The furthest end of a function so far.
};

static void add_function(struct function_merge *merge, uint64_t address,
			 const struct symbol *symbols, size_t count)
{
	const struct code_range *code = code_at(merge->code, address);
	const struct frame_entry *frame = merge->frame;
	if (frame && address - frame->start >= frame->size)
		frame = NULL;
	struct module_function function = { .address = address };
	bool typed = false;
	for (size_t i = 0; i < count; i++) {
		function.size = MAX(function.size, symbols[i].size);
		function.flags |= symbols[i].type == STT_GNU_IFUNC ? FUNCTION_IFUNC : 0;
		function.flags |= symbols[i].is_cold ? FUNCTION_COLD : 0;
		typed |= symbols[i].type != STT_NOTYPE;
	}
	// A bare label may mark data, and a second record within a function is no new function.
	bool inner = address < merge->covered_to;
	if (!code || (!typed && (inner || !frame || frame->start != address)))
		return;

	if (frame) {
		function.fde = merge->frames->address + frame->offset;
		function.lsda = frame->lsda;
		function.flags |= frame->signal_frame ? FUNCTION_SIGNAL_FRAME : 0;
		if (!function.size)
			function.size = frame->start + frame->size - address;
	}
	function.size = MIN(function.size, code->end - address);
	merge->covered_to = MAX(merge->covered_to, address + function.size);

	struct function_table *table = merge->table;
	uint32_t first = table->names->len;
	add_names(table->names, symbols, count);
	function.symbol = table->names->len > first ? table->names->pdata[first] : NULL;
	function.flags |= (inner ? FUNCTION_INNER : 0) | (code->is_plt ? FUNCTION_PLT : 0);
	g_array_index(table->functions, struct module_function, merge->count) = function;
	g_array_index(table->first_name, uint32_t, merge->count++) = first;
}

static void merge_all(struct function_merge *merge, const GArray *sorted_symbols)
{
	const struct symbol *symbols = (const void *)sorted_symbols->data;
	const struct frame_entry *frames = (const void *)merge->frames->entries->data;
	size_t symbol_count = sorted_symbols->len, frame_count = merge->frames->entries->len;
	for (size_t s = 0, f = 0; s < symbol_count || f < frame_count;) {
		uint64_t next_symbol = s < symbol_count ? symbols[s].address : UINT64_MAX;
		uint64_t address = MIN(next_symbol, f < frame_count ? frames[f].start : UINT64_MAX);
		while (f < frame_count && frames[f].start == address)
			merge->frame = &frames[f++];
		size_t first = s;
		while (s < symbol_count && symbols[s].address == address)
			s++;
		// A signal trampoline's record starts a byte early, for unwinders that look back.
		if (first < s)
			add_function(merge, address, symbols + first, s - first);
		else if (merge->frame &&
			 !(merge->frame->signal_frame && next_symbol == address + 1))
			add_function(merge, address, NULL, 0);
	}
}

static void size_the_unsized(GArray *functions, const GArray *code)
{
	for (size_t i = 0; i < functions->len; i++) {
		struct module_function *function =
			&g_array_index(functions, struct module_function, i);
		if (function->size)
			continue;
		uint64_t end = code_at(code, function->address)->end;
		if (i + 1 < functions->len)
			end = MIN(end, function[1].address);
		function->size = MIN(end - function->address, UINT32_MAX);
		function->flags |= FUNCTION_UNSIZED;
	}
}

struct sources {
	struct module *module;
	GArray *symbols;
};

static void read_source(void *context, size_t index)
{
	struct sources *sources = context;
	if (index == 0)
		sources->symbols = list_symbols(sources->module);
	else
		module_eh_frame(sources->module);
}

static void *function_table_load(struct module *module)
{
	g_autoptr(GArray) code = list_code(module);
	struct sources sources = { module, NULL };
	parallel_run(2, module->info.image_size >= LARGE_FILE_BYTES, read_source, &sources);
	g_autoptr(GArray) symbols = sources.symbols;
	struct function_table *table = g_new(struct function_table, 1);
	const struct frame_table *frames = module_eh_frame(module);
	size_t most = symbols->len + frames->entries->len;
	table->functions = g_array_new(false, false, sizeof(struct module_function));
	table->names = g_ptr_array_sized_new(symbols->len + 1);
	table->first_name = g_array_new(false, false, sizeof(uint32_t));
	g_array_set_size(table->functions, most);
	g_array_set_size(table->first_name, most);
	struct function_merge merge = { .table = table, .frames = frames, .code = code };
	merge_all(&merge, symbols);
	g_array_set_size(table->functions, merge.count);
	g_array_set_size(table->first_name, merge.count);
	g_array_append_val(table->first_name, table->names->len);
	size_the_unsized(table->functions, code);
	return table;
}

static void function_table_free(void *data)
{
	struct function_table *table = data;
	g_array_unref(table->functions);
	g_ptr_array_unref(table->names);
	g_array_unref(table->first_name);
	g_free(table);
}

static const struct function_table *table_of(struct module *module)
{
	return module_lazy(module, &module->functions, function_table_load, function_table_free);
}

const struct module_function *module_functions(struct module *module, size_t *count)
{
	const GArray *functions = table_of(module)->functions;
	*count = functions->len;
	return (const void *)functions->data;
}

const struct module_function *module_function_at(struct module *module, uint64_t address)
{
	const GArray *functions = table_of(module)->functions;
	for (size_t rank = address_table_rank(functions, address); rank; rank--) {
		const struct module_function *function =
			&g_array_index(functions, struct module_function, rank - 1);
		if (address - function->address < function->size)
			return function;
		if (!(function->flags & FUNCTION_INNER))
			break;
	}
	return NULL;
}

const char *const *module_function_names(struct module *module,
					 const struct module_function *function, size_t *count)
{
	const struct function_table *table = table_of(module);
	const uint32_t *first =
		&g_array_index(table->first_name, uint32_t,
			       function - (const struct module_function *)table->functions->data);
	*count = first[1] - first[0];
	return (const char *const *)table->names->pdata + first[0];
}

const struct module_function *module_function_named(struct module *module, const char *symbol)
{
	const struct function_table *table = table_of(module);
	const uint32_t *first = (const void *)table->first_name->data;
	for (size_t i = 0; i < table->functions->len; i++)
		for (size_t name = first[i]; name < first[i + 1]; name++)
			if (strcmp(table->names->pdata[name], symbol) == 0)
				return &g_array_index(table->functions, struct module_function, i);
	return NULL;
}

const char *module_function_name(struct module *module, const struct module_function *function)
{
	if (!function->symbol && (function->flags & FUNCTION_PLT))
		return "[plt]";
	g_autofree char *name =
		function->symbol ?
			demangle(function->symbol) :
			g_strdup_printf("%s+0x%" PRIx64, module->info.name, function->address);
	return name ? module_keep(module, name) : function->symbol;
}
