// DWARF sections that are stored compressed, with zlib or zstd.
//
// libdw would unpack them too, but all of them and slowly, and that is most of the time it takes
// to name the functions of a short recording.
#pragma once

#include "symbols/elf_file.h"

// The bytes of a section such as ".debug_frame", which may be stored as ".zdebug_frame". Empty if
// it is missing or damaged. `*buffer`, for g_free(), is set if they had to be unpacked.
struct cursor compressed_section(const struct elf_file *file, const char *name, void **buffer);

// A file of nothing but the sections needed for names and lines, unpacked. NULL if `file` has
// them plain already, or is damaged. Free with g_free().
void *compressed_dwarf_image(const struct elf_file *file, size_t *size);
