// The list of functions that the Go runtime keeps, and that stripping therefore leaves.
#pragma once

#include "symbols/elf_file.h"

typedef void go_function_visitor(uint64_t address, uint32_t size, const char *name, void *context);

// Visits none unless the program is from Go 1.18 or later.
void go_table_each(const struct elf_file *file, go_function_visitor *visit, void *context);
