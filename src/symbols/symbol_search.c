// Looks for one symbol in a module's tables, without making the function table.
#include "symbols/debug_file.h"

static bool find_symbol(struct elf_symbols table, const char *wanted, bool defined,
			uint64_t *address)
{
	size_t length = strlen(wanted);
	// Most searches fail, and one pass over the strings is much faster than a look at each.
	if (defined && (!table.strings.size ||
			!memmem(table.strings.data, table.strings.size, wanted, length)))
		return false;
	for (Elf64_Sym entry; elf_symbols_next(&table, &entry);) {
		if ((entry.st_shndx != SHN_UNDEF) != defined)
			continue;
		const char *name = elf_string(table.strings, entry.st_name);
		if (strncmp(name, wanted, length) == 0 && (!name[length] || name[length] == '@')) {
			*address = entry.st_value;
			return true;
		}
	}
	return false;
}

bool module_symbol_address(struct module *module, const char *symbol, uint64_t *address)
{
	struct elf_symbols dynamic = elf_file_symbols(module->file, SHT_DYNSYM);
	struct elf_symbols full = elf_file_symbols(module->file, SHT_SYMTAB);
	// The full table repeats the dynamic one, unless it was stripped in part.
	return (full.entries.size <= dynamic.entries.size &&
		find_symbol(dynamic, symbol, true, address)) ||
	       find_symbol(full, symbol, true, address) ||
	       find_symbol(elf_file_symbols(module_debug_file(module), SHT_SYMTAB), symbol, true,
			   address);
}

bool module_imports(const struct module *module, const char *symbol)
{
	uint64_t address;
	return find_symbol(elf_file_symbols(module->file, SHT_DYNSYM), symbol, false, &address);
}
