// ELF files that exist only in memory.
#pragma once

#include "symbols/elf_file.h"
#include "symbols/maps.h"

// Every 64-bit process has the same vDSO, so this is a copy of our own.
struct elf_file *loaded_vdso(const struct mapping *mapping, GError **error);

// What the process has loaded of a file that can no longer be opened: its segments, with the
// dynamic symbols and unwind data in them, but no sections.
struct elf_file *loaded_image(pid_t pid, const struct mapping *mapping, GError **error);
