#include "symbols/loaded_image.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"

enum {
	MOST_SEGMENTS = 64,
	MOST_BYTES = 1 << 30
};

struct elf_file *loaded_vdso(const struct mapping *mapping, GError **error)
{
	g_autoptr(GArray) maps = maps_read(getpid(), error);
	if (!maps)
		return NULL;
	for (size_t i = 0; strcmp(mapping->path, "[vdso]") == 0 && i < maps->len; i++) {
		const struct mapping *own = &g_array_index(maps, struct mapping, i);
		size_t size = own->end - own->start;
		if (strcmp(own->path, mapping->path) == 0)
			return elf_file_take(g_memdup2((const void *)own->start, size), size,
					     own->path, true, error);
	}
	g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED, "the mapping '%s' has no ELF file",
		    mapping->path);
	return NULL;
}

// Where the file's first page is: the nearest such mapping at or below this one.
static uint64_t header_address(pid_t pid, const struct mapping *mapping)
{
	g_autoptr(GArray) maps = maps_read(pid, NULL);
	uint64_t address = 0, previous_end = 0;
	for (size_t i = 0; maps && i < maps->len; i++) {
		const struct mapping *other = &g_array_index(maps, struct mapping, i);
		if (other->inode != mapping->inode || other->offset ||
		    other->start > mapping->start)
			continue;
		// With lld, several segments in a row can begin in that page.
		if (other->start != previous_end)
			address = other->start;
		previous_end = other->end;
	}
	return address;
}

static bool read_memory(int fd, uint64_t address, void *data, size_t size)
{
	return pread(fd, data, size, address) == (ssize_t)size;
}

// The loader adds the bias to these entries in place.
static void unrelocate_dynamic(uint8_t *entries, size_t size, uint64_t bias)
{
	static const int64_t tags[] = { DT_HASH, DT_PLTGOT, DT_STRTAB, DT_SYMTAB,  DT_RELA,
					DT_RELR, DT_JMPREL, DT_VERSYM, DT_GNU_HASH };
	for (size_t at = 0; at + sizeof(Elf64_Dyn) <= size; at += sizeof(Elf64_Dyn)) {
		Elf64_Dyn entry;
		memcpy(&entry, entries + at, sizeof(entry));
		for (size_t i = 0; i < G_N_ELEMENTS(tags); i++)
			if (entry.d_tag == tags[i] && entry.d_un.d_ptr >= bias)
				entry.d_un.d_ptr -= bias;
		memcpy(entries + at, &entry, sizeof(entry));
	}
}

static uint8_t *read_image(int memory, uint64_t base, size_t *size)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[MOST_SEGMENTS];
	if (!read_memory(memory, base, &header, sizeof(header)) || header.e_phnum > MOST_SEGMENTS ||
	    !read_memory(memory, base + header.e_phoff, segments,
			 header.e_phnum * sizeof(Elf64_Phdr)))
		return NULL;
	uint64_t bias = base;
	*size = sizeof(header);
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_offset > MOST_BYTES || segment->p_filesz > MOST_BYTES)
			return NULL;
		*size = MAX(*size, segment->p_offset + segment->p_filesz);
		if (segment->p_type == PT_LOAD && !segment->p_offset)
			bias = base - segment->p_vaddr;
	}
	g_autofree uint8_t *image = g_malloc0(*size);
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++)
		if (segment->p_type == PT_LOAD &&
		    !read_memory(memory, bias + segment->p_vaddr, image + segment->p_offset,
				 segment->p_filesz))
			return NULL;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++)
		if (segment->p_type == PT_DYNAMIC)
			unrelocate_dynamic(image + segment->p_offset, segment->p_filesz, bias);
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	memcpy(image, &header, sizeof(header));
	return g_steal_pointer(&image);
}

struct elf_file *loaded_image(pid_t pid, const struct mapping *mapping, GError **error)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/mem", pid);
	g_auto(scoped_fd) memory = open(path, O_RDONLY | O_CLOEXEC);
	uint64_t base = memory >= 0 ? header_address(pid, mapping) : 0;
	size_t size = 0;
	uint8_t *image = base ? read_image(memory, base, &size) : NULL;
	if (!image) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_GONE,
			"cannot read %s, which was deleted, replaced or is not readable, nor its image in process %d; root could",
			mapping->path, pid);
		return NULL;
	}
	return elf_file_take(image, size, mapping->path, true, error);
}
