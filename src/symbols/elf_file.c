#include "symbols/elf_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/io.h"
#include "symbols/compressed.h"

// Up to this size a file is copied, which keeps it safe from being overwritten in place.
enum {
	MOST_COPIED = 2 << 20
};

static struct cursor file_range(const struct elf_file *file, uint64_t offset, uint64_t size)
{
	struct cursor whole = cursor_over(file->image, file->size, "the file");
	cursor_seek(&whole, offset);
	return cursor_slice(&whole, size);
}

const char *elf_string(struct cursor table, uint64_t offset)
{
	// In a table that ends in NUL every string does, so its page need not be touched.
	if (offset < table.size && !table.data[table.size - 1])
		return (const char *)table.data + offset;
	cursor_seek(&table, offset);
	return cursor_string(&table);
}

static bool fail_damaged(const char *name, const char *how, GError **error)
{
	return fail_with(error, ERROR_DAMAGED, "%s is a damaged ELF file: %s; %s", name, how,
			 "build or install it again");
}

static bool read_header(struct elf_file *file, const char *name, GError **error)
{
	if (file->size < SELFMAG || memcmp(file->image, ELFMAG, SELFMAG) != 0)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"%s is not an ELF program or library; for a script, name its interpreter",
			name);
	struct cursor c = cursor_over(file->image, file->size, name);
	Elf64_Ehdr *header = &file->header;
	cursor_copy(&c, header, sizeof(*header));
	if (c.overrun)
		return fail_damaged(name, "its header is cut short", error);
	if (header->e_ident[EI_CLASS] == ELFCLASS32)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"%s is a 32-bit program, and rearview traces only x86-64; use a 64-bit build",
			name);
	if (header->e_ident[EI_DATA] != ELFDATA2LSB || header->e_machine != EM_X86_64)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"%s is for another processor (ELF machine %u), and rearview traces only x86-64; use an x86-64 build",
			name, header->e_machine);
	if (header->e_ident[EI_CLASS] != ELFCLASS64)
		return fail_damaged(name, "its class is unknown", error);
	return true;
}

static bool read_segments(struct elf_file *file, const char *name, GError **error)
{
	const Elf64_Ehdr *header = &file->header;
	if (header->e_type != ET_EXEC && header->e_type != ET_DYN)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s is an object or core file; name a linked program or library",
				 name);
	struct cursor table =
		file_range(file, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr));
	if (table.overrun || header->e_phentsize != sizeof(Elf64_Phdr))
		return fail_damaged(name, "its program headers cannot be read", error);
	file->segments = g_memdup2(table.data, table.size);
	for (size_t i = 0; i < header->e_phnum; i++) {
		const Elf64_Phdr *segment = &file->segments[i];
		if (segment->p_type != PT_LOAD)
			continue;
		if (segment->p_filesz &&
		    file_range(file, segment->p_offset, segment->p_filesz).overrun)
			return fail_damaged(name, "it is cut short", error);
		if (segment->p_filesz > segment->p_memsz ||
		    segment->p_vaddr + segment->p_memsz < segment->p_vaddr)
			return fail_damaged(name, "a segment has an impossible size", error);
	}
	if (!elf_file_segment(file, PT_LOAD))
		return fail_damaged(name, "it has nothing to load", error);
	return true;
}

// A program runs without its section headers, so damage to them is no error.
static void read_sections(struct elf_file *file)
{
	const Elf64_Ehdr *header = &file->header;
	if (!header->e_shoff || header->e_shentsize != sizeof(Elf64_Shdr))
		return;
	Elf64_Shdr entry;
	struct cursor table = file_range(file, header->e_shoff, sizeof(entry));
	cursor_copy(&table, &entry, sizeof(entry));
	uint64_t count = header->e_shnum ? header->e_shnum : (uint32_t)entry.sh_size;
	uint64_t names_index =
		header->e_shstrndx == SHN_XINDEX ? entry.sh_link : header->e_shstrndx;
	table = file_range(file, header->e_shoff, count * sizeof(entry));
	cursor_seek(&table, names_index * sizeof(entry));
	cursor_copy(&table, &entry, sizeof(entry));
	if (table.overrun)
		return;
	struct cursor names = file_range(file, entry.sh_offset, entry.sh_size);
	cursor_seek(&table, 0);
	for (uint64_t i = 0; i < count; i++) {
		cursor_copy(&table, &entry, sizeof(entry));
		struct elf_section section = {
			.name = elf_string(names, entry.sh_name),
			.type = entry.sh_type,
			.link = entry.sh_link,
			.flags = entry.sh_flags,
			.address = entry.sh_addr,
			.size = entry.sh_size,
		};
		if (entry.sh_type != SHT_NOBITS)
			section.data = file_range(file, entry.sh_offset, entry.sh_size).data;
		g_array_append_val(file->sections, section);
	}
}

static struct cursor section_cursor(const struct elf_section *section)
{
	return cursor_over(section->data, section->data ? section->size : 0, section->name);
}

static char *build_id_in_notes(struct cursor notes)
{
	while (cursor_left(&notes)) {
		uint64_t name_size = cursor_u32(&notes), size = cursor_u32(&notes);
		uint32_t type = cursor_u32(&notes);
		const void *owner = cursor_bytes(&notes, (name_size + 3) / 4 * 4);
		const uint8_t *id = cursor_bytes(&notes, (size + 3) / 4 * 4);
		if (!id || type != NT_GNU_BUILD_ID || name_size != 4 ||
		    memcmp(owner, "GNU", 4) != 0 || size < 2 || size > 64)
			continue;
		GString *text = g_string_new(NULL);
		for (size_t i = 0; i < size; i++)
			g_string_append_printf(text, "%02x", id[i]);
		return g_string_free(text, false);
	}
	return NULL;
}

static char *read_build_id(const struct elf_file *file)
{
	const struct elf_section *section = elf_file_section(file, ".note.gnu.build-id");
	char *id = section ? build_id_in_notes(section_cursor(section)) : NULL;
	for (size_t i = 0; !id && file->segments && i < file->header.e_phnum; i++) {
		const Elf64_Phdr *segment = &file->segments[i];
		if (segment->p_type == PT_NOTE)
			id = build_id_in_notes(
				file_range(file, segment->p_offset, segment->p_filesz));
	}
	return id;
}

static struct elf_file *elf_file_parse(struct elf_file bytes, const char *name, bool loadable,
				       GError **error)
{
	g_autoptr(elf_file_t) file = g_memdup2(&bytes, sizeof(bytes));
	file->sections = g_array_new(false, false, sizeof(struct elf_section));
	if (!read_header(file, name, error) || (loadable && !read_segments(file, name, error)))
		return NULL;
	read_sections(file);
	file->build_id = read_build_id(file);
	return g_steal_pointer(&file);
}

struct elf_file *elf_file_take(void *image, size_t size, const char *name, bool loadable,
			       GError **error)
{
	return elf_file_parse((struct elf_file){ .image = image, .size = size }, name, loadable,
			      error);
}

struct elf_file *elf_file_read(int fd, const char *name, bool loadable, GError **error)
{
	struct stat status;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) {
		g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
			    "%s is not a regular file; name a program or library", name);
		return NULL;
	}
	size_t size = status.st_size;
	if (size <= MOST_COPIED) {
		g_autofree void *image = g_malloc(size + 1);
		ssize_t count = fd_read(fd, image, size, name, error);
		if (count < 0)
			return NULL;
		return elf_file_take(g_steal_pointer(&image), count, name, loadable, error);
	}
	void *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	void *scratch = image == MAP_FAILED ? MAP_FAILED :
					      mmap(NULL, size, PROT_READ | PROT_WRITE,
						   MAP_PRIVATE | MAP_NORESERVE, fd, 0);
	if (scratch == MAP_FAILED) {
		error_set_errno(error, "cannot map %s", name);
		if (image != MAP_FAILED)
			munmap(image, size);
		return NULL;
	}
	struct elf_file bytes = { .image = image, .size = size, .scratch = scratch };
	return elf_file_parse(bytes, name, loadable, error);
}

void elf_file_free(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	if (file->scratch) {
		munmap((void *)file->image, file->size);
		munmap(file->scratch, file->size);
	} else {
		g_free((void *)file->image);
	}
	g_free(file->copy);
	g_array_unref(file->sections);
	g_free(file->segments);
	g_free(file->build_id);
	g_free(file);
}

const struct elf_section *elf_file_section(const struct elf_file *file, const char *name)
{
	for (size_t i = 0; i < file->sections->len; i++) {
		const struct elf_section *section =
			&g_array_index(file->sections, struct elf_section, i);
		if (strcmp(section->name, name) == 0)
			return section;
	}
	return NULL;
}

const Elf64_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type)
{
	for (size_t i = 0; file->segments && i < file->header.e_phnum; i++)
		if (file->segments[i].p_type == type)
			return &file->segments[i];
	return NULL;
}

const uint8_t *elf_file_bytes(const struct elf_file *file, uint64_t address, size_t *size)
{
	*size = 0;
	for (size_t i = 0; file->segments && i < file->header.e_phnum; i++) {
		const Elf64_Phdr *segment = &file->segments[i];
		uint64_t into = address - segment->p_vaddr;
		if (segment->p_type != PT_LOAD || into >= segment->p_filesz)
			continue;
		if (segment->p_offset > file->size ||
		    segment->p_filesz > file->size - segment->p_offset)
			return NULL;
		*size = segment->p_filesz - into;
		return file->image + segment->p_offset + into;
	}
	return NULL;
}

struct cursor elf_file_at(const struct elf_file *file, uint64_t address)
{
	struct cursor c = { .what = "a segment" };
	c.data = elf_file_bytes(file, address, &c.size);
	c.overrun = !c.data;
	return c;
}

bool elf_file_dynamic(const struct elf_file *file, int64_t tag, size_t index, uint64_t *value)
{
	const Elf64_Phdr *segment = elf_file_segment(file, PT_DYNAMIC);
	if (!segment)
		return false;
	struct cursor entries = file_range(file, segment->p_offset, segment->p_filesz);
	for (;;) {
		Elf64_Dyn entry;
		cursor_copy(&entries, &entry, sizeof(entry));
		if (entry.d_tag == DT_NULL)
			return false;
		if (entry.d_tag == tag && index-- == 0) {
			*value = entry.d_un.d_val;
			return true;
		}
	}
}

// Nothing states it, but the hash table's last chain ends at the last symbol.
static uint64_t dynamic_symbol_count(const struct elf_file *file)
{
	uint64_t address;
	if (elf_file_dynamic(file, DT_HASH, 0, &address)) {
		struct cursor hash = elf_file_at(file, address + sizeof(uint32_t));
		return cursor_u32(&hash);
	}
	if (!elf_file_dynamic(file, DT_GNU_HASH, 0, &address))
		return 0;
	struct cursor hash = elf_file_at(file, address);
	uint32_t buckets = cursor_u32(&hash), first_hashed = cursor_u32(&hash);
	uint64_t filter_words = cursor_u32(&hash), last = 0;
	cursor_bytes(&hash, sizeof(uint32_t) + filter_words * sizeof(uint64_t));
	for (uint32_t i = 0; i < buckets && !hash.overrun; i++) {
		uint32_t chain = cursor_u32(&hash);
		last = MAX(last, chain);
	}
	if (last < first_hashed)
		return first_hashed;
	cursor_bytes(&hash, (last - first_hashed) * sizeof(uint32_t));
	while (!(cursor_u32(&hash) & 1) && !hash.overrun)
		last++;
	return last + 1;
}

struct elf_symbols elf_file_symbols(const struct elf_file *file, uint32_t type)
{
	const struct elf_symbols none = { 0 };
	if (!file)
		return none;
	const struct elf_section *sections = (const void *)file->sections->data;
	for (size_t i = 0; i < file->sections->len; i++)
		if (sections[i].type == type && sections[i].link < file->sections->len)
			return (struct elf_symbols){ section_cursor(&sections[i]),
						     section_cursor(&sections[sections[i].link]) };
	uint64_t table, strings;
	if (type != SHT_DYNSYM || !elf_file_dynamic(file, DT_SYMTAB, 0, &table) ||
	    !elf_file_dynamic(file, DT_STRTAB, 0, &strings))
		return none;
	struct cursor rest = elf_file_at(file, table);
	return (struct elf_symbols){
		cursor_slice(&rest, dynamic_symbol_count(file) * sizeof(Elf64_Sym)),
		elf_file_at(file, strings),
	};
}

Elf *elf_file_dwarf_handle(struct elf_file *file)
{
	size_t size;
	file->copy = compressed_dwarf_image(file, &size);
	if (!file->copy) {
		size = file->size;
		file->copy = file->scratch ? NULL : g_memdup2(file->image, size);
	}
	elf_version(EV_CURRENT);
	file->elf = elf_memory(file->copy ? file->copy : file->scratch, size);
	return file->elf;
}
