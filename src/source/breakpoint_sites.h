// Where hardware breakpoints must lie in a module to report the watches.
#pragma once

#include "source/source.h"
#include "source/watch.h"

enum {
	DEBUG_REGISTERS = 4
};

struct breakpoint_site {
	uint64_t address; // At link time.
	uint32_t watch;
	bool is_exit;
	bool is_timed; // An entry whose function's exits have sites too.
	bool is_go;
	bool in_callee; // An exit of a function that the watched one, among others, tail-calls.
	bool goes_on; // As in struct watch_event.
};

// An array of struct breakpoint_site, in which an entry comes before an exit at the same address.
// Exits are there only for watches that need them. Fails if those cannot all be found.
// Tail calls are followed where the registers suffice.
GArray *breakpoint_sites(const struct source_options *options, struct source_host *host,
			 struct module *module, bool is_main, GError **error);
