#include "symbols/linkage.h"

#include "symbols/module_private.h"

static bool find_relocation(const struct elf_file *file, int64_t table_tag, int64_t size_tag,
			    uint64_t address, Elf64_Rela *entry)
{
	uint64_t start, size;
	if (!elf_file_dynamic(file, table_tag, 0, &start) ||
	    !elf_file_dynamic(file, size_tag, 0, &size))
		return false;
	struct cursor rest = elf_file_at(file, start);
	struct cursor table = cursor_slice(&rest, size);
	while (cursor_left(&table) >= sizeof(*entry)) {
		cursor_copy(&table, entry, sizeof(*entry));
		if (entry->r_offset == address)
			return true;
	}
	return false;
}

static const char *dynamic_symbol(const struct elf_file *file, uint64_t index)
{
	struct elf_symbols symbols = elf_file_symbols(file, SHT_DYNSYM);
	cursor_seek(&symbols.entries, index * sizeof(Elf64_Sym));
	Elf64_Sym symbol;
	const char *name = elf_symbols_next(&symbols, &symbol) ?
				   elf_string(symbols.strings, symbol.st_name) :
				   "";
	return *name ? name : NULL;
}

struct linkage module_linkage(struct module *module, uint64_t address)
{
	const struct elf_file *file = module->file;
	struct cursor word = elf_file_at(file, address);
	uint64_t target = cursor_u64(&word);
	Elf64_Rela entry;
	if (find_relocation(file, DT_JMPREL, DT_PLTRELSZ, address, &entry) ||
	    find_relocation(file, DT_RELA, DT_RELASZ, address, &entry)) {
		if (ELF64_R_TYPE(entry.r_info) != R_X86_64_RELATIVE)
			return (struct linkage){ .symbol = dynamic_symbol(
							 file, ELF64_R_SYM(entry.r_info)) };
		target = entry.r_addend;
	}
	const Elf64_Phdr *sealed = elf_file_segment(file, PT_GNU_RELRO);
	const struct module_function *function = module_function_at(module, target);
	bool fixed = sealed && address - sealed->p_vaddr < sealed->p_memsz && function &&
		     function->address == target &&
		     !(function->flags & (FUNCTION_PLT | FUNCTION_IFUNC));
	return (struct linkage){ .function = fixed ? function : NULL };
}
