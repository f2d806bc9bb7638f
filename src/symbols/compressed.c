#include "symbols/compressed.h"

#include <libdeflate.h>
#include <zstd.h>

#include "base/parallel.h"

#define MOST_PLAIN_BYTES (UINT64_C(4) << 30)

enum {
	MOST_RATIO = 1024,
	BYTES_A_HELPER = 2 << 20,
	STORED = 0, // The others are ELFCOMPRESS_ZLIB and this, which older headers lack.
	ZSTD = 2,
};

struct packed {
	uint32_t method;
	struct cursor bytes;
	uint64_t plain_size; // 0 if the section is missing or damaged.
};

static struct packed find_packed(const struct elf_file *file, const char *name)
{
	g_autofree char *old_name = g_strconcat(".z", name + 1, NULL);
	const struct elf_section *old_style = elf_file_section(file, old_name);
	const struct elf_section *section = old_style ? old_style : elf_file_section(file, name);
	struct packed packed = { STORED, cursor_over(NULL, 0, name), 0 };
	if (!section || !section->data)
		return packed;
	struct cursor c = cursor_over(section->data, section->size, name);
	if (old_style) {
		packed.method = ELFCOMPRESS_ZLIB;
		cursor_u32(&c); // "ZLIB"
		packed.plain_size = __builtin_bswap64(cursor_u64(&c));
	} else if (section->flags & SHF_COMPRESSED) {
		Elf64_Chdr header;
		cursor_copy(&c, &header, sizeof(header));
		packed.method = header.ch_type == ZSTD ? ZSTD : ELFCOMPRESS_ZLIB;
		packed.plain_size = header.ch_size;
	} else {
		packed.plain_size = section->size;
	}
	packed.bytes = cursor_slice(&c, cursor_left(&c));
	if (packed.plain_size > MIN(packed.bytes.size * MOST_RATIO, MOST_PLAIN_BYTES))
		packed.plain_size = 0;
	return packed;
}

static bool unpack(const struct packed *packed, void *plain)
{
	if (packed->method == STORED)
		return memcpy(plain, packed->bytes.data, packed->plain_size);
	if (packed->method == ZSTD)
		return ZSTD_decompress(plain, packed->plain_size, packed->bytes.data,
				       packed->bytes.size) == packed->plain_size;
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	bool good = inflater && libdeflate_zlib_decompress(
					inflater, packed->bytes.data, packed->bytes.size, plain,
					packed->plain_size, NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(inflater);
	return good;
}

struct cursor compressed_section(const struct elf_file *file, const char *name, void **buffer)
{
	struct packed packed = find_packed(file, name);
	if (packed.method == STORED)
		return packed.bytes;
	g_autofree void *plain = g_try_malloc(packed.plain_size);
	if (!plain || !unpack(&packed, plain))
		return cursor_over(NULL, 0, name);
	*buffer = g_steal_pointer(&plain);
	return cursor_over(*buffer, packed.plain_size, name);
}

// The first is the table of names itself.
static const char names[][24] = {
	".shstrtab",	   ".debug_info",   ".debug_abbrev",	  ".debug_line",
	".debug_line_str", ".debug_str",    ".debug_str_offsets", ".debug_addr",
	".debug_rnglists", ".debug_ranges", ".gnu_debugaltlink",
};

struct image_start {
	Elf64_Ehdr header;
	Elf64_Shdr sections[1 + G_N_ELEMENTS(names)];
};

struct section_unpacking {
	const struct packed *parts;
	char *places[G_N_ELEMENTS(names)];
};

static bool unpack_part(void *context, size_t index, GError **error)
{
	const struct section_unpacking *unpacking = context;
	const struct packed *part = &unpacking->parts[index];
	return !part->plain_size || unpack(part, unpacking->places[index]) ||
	       fail_with(error, ERROR_DAMAGED, "%s cannot be unpacked", names[index]);
}

void *compressed_dwarf_image(const struct elf_file *file, size_t *size)
{
	struct packed parts[G_N_ELEMENTS(names)] = {
		{ STORED, cursor_over(names, sizeof(names), names[0]), sizeof(names) },
	};
	bool compressed = false;
	*size = sizeof(struct image_start) + sizeof(names);
	for (size_t i = 1; i < G_N_ELEMENTS(names); i++) {
		parts[i] = find_packed(file, names[i]);
		compressed |= parts[i].method != STORED;
		*size += parts[i].plain_size;
	}
	g_autofree struct image_start *image = compressed ? g_try_malloc(*size) : NULL;
	if (!image)
		return NULL;

	*image = (struct image_start){ .header = file->header };
	Elf64_Ehdr *header = &image->header;
	header->e_phoff = header->e_phnum = 0;
	header->e_shoff = offsetof(struct image_start, sections);
	header->e_shnum = header->e_shstrndx = 1;
	struct section_unpacking unpacking = { .parts = parts };
	size_t at = sizeof(*image);
	for (size_t i = 0; i < G_N_ELEMENTS(names); at += parts[i++].plain_size) {
		if (!parts[i].plain_size)
			continue;
		unpacking.places[i] = (char *)image + at;
		image->sections[header->e_shnum++] = (Elf64_Shdr){
			.sh_name = i * sizeof(names[0]),
			.sh_type = i ? SHT_PROGBITS : SHT_STRTAB,
			.sh_offset = at,
			.sh_size = parts[i].plain_size,
			.sh_addralign = 1,
		};
	}
	return parallel_try(G_N_ELEMENTS(names), *size / BYTES_A_HELPER, unpack_part, &unpacking,
			    NULL) ?
		       g_steal_pointer(&image) :
		       NULL;
}
