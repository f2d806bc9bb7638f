// The words through which a module reaches functions. Thread-safe.
#pragma once

#include "symbols/module.h"

struct linkage {
	const struct module_function *function; // If the word always points at this one.
	const char *symbol; // If the loader looks this up for it, perhaps in another module.
};

// What the word at an address points at. Both are NULL if that is not known.
struct linkage module_linkage(struct module *module, uint64_t address);
