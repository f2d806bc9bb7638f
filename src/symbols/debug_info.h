// A module's DWARF, indexed by address one compilation unit at a time.
#pragma once

#include <elfutils/libdw.h>

#include "symbols/module_private.h"

struct debug_unit {
	Dwarf_Die die; // With split DWARF, the skeleton, which has the line table.
	Dwarf_Die content; // What holds the functions.
	GArray *functions; // Indexed at the first need.
};

struct debug_info {
	Dwarf *dwarf, *shared;
	struct elf_file *shared_file;
	GArray *units;
	GArray *ranges;
};

// NULL if there is no DWARF. Call it without module->library_lock, then hold that for all else.
struct debug_info *module_debug_info(struct module *module);

struct debug_unit *debug_info_unit_at(struct debug_info *info, uint64_t address);
// The function whose code, inlined calls included, covers the address.
bool debug_unit_function_at(struct debug_unit *unit, uint64_t address, Dwarf_Die *function);

// The mangled name of a function or of an inlined call, else its plain name, else NULL.
const char *die_symbol(Dwarf_Die *die);

struct inline_search {
	bool (*wanted)(const char *symbol, const void *context); // Is given die_symbol().
	const void *context;
	size_t most;
	uint64_t near; // The unit that holds this address is searched first.
	bool (*may_go_on)(void); // Is asked before each other unit. May be NULL.
};

// The addresses of functions into which a wanted one was inlined.
GArray *module_inlined_into(struct module *module, const struct inline_search *search);
