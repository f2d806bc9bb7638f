// Where a jump out of a function leads. A watched call lasts until it returns to its caller, so
// sources watch the functions that it may go on in.
#pragma once

#include "source/source.h"
#include "symbols/module.h"

struct tail_call {
	const struct module_function *from;
	const struct module_function *callee; // If it always goes to the start of this one.
	const char *name; // Of where it goes, or NULL.
	const char
		*obstacle; // Why it is not followed: completes "because ...". Set if no `callee`.
};

// Describes an exit of `from`. False if it is a return.
bool tail_call_at(struct module *module, const struct module_function *from, uint64_t address,
		  struct tail_call *call);

// Tells the user of the struct tail_call, if any, at which a function's calls stop being timed.
void tail_calls_warn(struct source_host *host, struct module *module,
		     const struct module_function *watched, const GArray *unfollowed);
