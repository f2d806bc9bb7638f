// A function as a branch target: what it is called, and what it does to the stack.
#pragma once

#include "symbols/landings.h"

#define NO_CALLEE UINT32_MAX

enum place_role {
	ROLE_PLAIN,
	ROLE_STUB, // Only passes a call on: a PLT entry or a retpoline thunk. It is no frame.
	ROLE_PART, // Split off a function, and described as that function if it has a name.
	ROLE_NAMELESS, // Code of which not even the bounds are known.
	ROLE_PROGRAM_START,
	ROLE_SETJMP,
	ROLE_UNWIND, // Leaves by a jump into one of its callers.
	ROLE_SWITCH, // Leaves on another stack. It and those below take part in switches.
	ROLE_GO_PARK, // Runs the Go scheduler on top of a goroutine that will go on at its return.
	ROLE_GO_EXECUTE, // Has picked the goroutine to run next.
	ROLE_GO_RESUME, // Jumps into a goroutine.
};

struct place {
	struct trace_function description;
	// Where its file and line are still to be read from, or NULL.
	struct module *module;
	const struct module_function *function;
	uint64_t entry; // Its first byte.
	GArray *landings; // At run-time addresses; NULL if it has no exception table.
	uint32_t callee; // NO_CALLEE until place_callee().
	uint8_t role;
};

// What is known of a function by its symbol.
enum place_role place_role_of(const char *symbol);
// For `NAME.cold` and its kin, NAME; otherwise NULL.
char *place_parent_name(const char *symbol);

static inline bool address_in_kernel(uint64_t address)
{
	return (int64_t)address < 0;
}
