// The bytes of an x86-64 ELF file, with its headers checked against its size.
#pragma once

#include <libelf.h>

#include "base/cursor.h"

struct elf_section {
	const char *name;
	uint32_t type, link;
	uint64_t flags, address, size;
	const uint8_t *data; // NULL if the file does not hold all of it.
};

typedef struct elf_file {
	const uint8_t *image;
	size_t size;
	Elf64_Ehdr header;
	Elf64_Phdr *segments; // header.e_phnum of them. The bytes of the loaded ones are present.
	GArray *sections; // Empty if their table is missing or damaged.
	char *build_id;

	// libelf writes to what it is given: a second mapping if the file is mapped, or a copy.
	char *scratch, *copy;
	Elf *elf;
} elf_file_t;

// `name` is for errors. A debug file has program headers but not their bytes, hence `loadable`.
struct elf_file *elf_file_read(int fd, const char *name, bool loadable, GError **error);
// Takes over memory from g_malloc().
struct elf_file *elf_file_take(void *image, size_t size, const char *name, bool loadable,
			       GError **error);
void elf_file_free(struct elf_file *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(elf_file_t, elf_file_free)

const struct elf_section *elf_file_section(const struct elf_file *file, const char *name);
const Elf64_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type);
// From a link-time address to the end of its segment's bytes; NULL, or overrun, if there are none.
const uint8_t *elf_file_bytes(const struct elf_file *file, uint64_t address, size_t *size);
struct cursor elf_file_at(const struct elf_file *file, uint64_t address);
// The string at an offset in a string table, or "".
const char *elf_string(struct cursor table, uint64_t offset);
// The value of the `index`th dynamic entry with this tag.
bool elf_file_dynamic(const struct elf_file *file, int64_t tag, size_t index, uint64_t *value);

struct elf_symbols {
	struct cursor entries, strings;
};

// The SHT_SYMTAB or SHT_DYNSYM table, perhaps empty. `file` may be NULL.
struct elf_symbols elf_file_symbols(const struct elf_file *file, uint32_t type);

static inline bool elf_symbols_next(struct elf_symbols *symbols, Elf64_Sym *symbol)
{
	cursor_copy(&symbols->entries, symbol, sizeof(*symbol));
	return !symbols->entries.overrun;
}

// What libdw reads the DWARF through. Call it only once; the file owns the result.
Elf *elf_file_dwarf_handle(struct elf_file *file);
