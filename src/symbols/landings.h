// A function's exception table: where control lands when an exception passes one of its calls.
#pragma once

#include "symbols/module.h"

// For the calls whose instructions lie between `start` and `end`.
struct landing {
	uint64_t start, end, pad;
};

// Appends a struct landing, at link-time addresses, for each range that has a pad. False if the
// table is damaged. Thread-safe.
bool module_landings(struct module *module, const struct module_function *function,
		     GArray *landings);
