// Source lines, from DWARF. Thread-safe.
#pragma once

#include "symbols/module.h"

struct line_place {
	uint64_t address;
	uint32_t line; // That of the code there.
	bool scattered; // The line has several pieces in the function, and none is marked as its
			// start.
};

// Where the code of a line begins, as struct line_place in address order: one in each function
// that has a copy of it. `file` is a path or its last parts. A line without code stands for the
// next in the same function that has some. Empty if there is none.
GArray *module_line_places(struct module *module, const char *file, uint32_t line);

// Whether there is DWARF, in the module or in a separate debug file.
bool module_has_dwarf(struct module *module);

// For an idle moment: loads the DWARF of this machine's libc, which is in nearly every stack and
// slow to unpack, so that a later module_restore() finds it ready. Downloads nothing.
void module_prepare_libc(const struct module_search *search);
