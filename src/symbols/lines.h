// Source lines, from DWARF. Thread-safe.
#pragma once

#include "symbols/module.h"

// The addresses (uint64_t, sorted) where the code of a line begins: one in each function that
// has a copy of it. `file` is a path or its last parts. A line without code stands for the next
// that has some, which `found_line` tells. Empty if the module has no such file or line.
GArray *module_line_addresses(struct module *module, const char *file, uint32_t line,
			      uint32_t *found_line);

// Whether there is DWARF, in the module or in a separate debug file.
bool module_has_dwarf(struct module *module);

// For an idle moment: loads the DWARF of this machine's libc, which is in nearly every stack and
// slow to unpack, so that a later module_restore() finds it ready. Downloads nothing.
void module_prepare_libc(const struct module_search *search);
