// Where and how the functions of a module can be patched. A plan comes from the file alone and
// holds for every process that maps it, at any address. image.h turns it into machine code.
//
// An exit is recorded when control leaves a function with its frame gone: by a return, by a direct,
// conditional or indirect tail call, or by running on into the next function. Its `stack` equals
// the entry's. A jump back to the first byte is a loop and records nothing.
//
// A tail call into the middle of a function is recorded as an entry of that function, provided that
// the one which jumps is traced. Otherwise an exit may come with no entry before it.
#pragma once

#include <stdint.h>

#include "base/error.h"

struct module;

enum plan_state {
	PLAN_TRACED, // The entry and every exit.
	PLAN_ENTRY_ONLY, // No exit is recorded.
	PLAN_SKIPPED, // It cannot be patched safely.
	PLAN_EXCLUDED, // Never selected: the loader, the vDSO, libc's unnamed code.
	PLAN_PART, // No function of its own: a cold part or a PLT.
};

struct plan_function {
	enum plan_state state;
	const char *reason; // Static text that completes "because ...". NULL if traced.
	size_t owner; // Whose exits a cold part holds. Otherwise, or if unknown, the function
		      // itself.
};

struct plan_options {
	// Addresses in the file, anywhere in a function, that an image may watch.
	const uint64_t *points;
	size_t point_count;
	bool no_cache;
};

// A plan never changes, so threads may share it.
typedef struct plan plan_t;

// Analyses the module on all CPUs, or reads the result from the user's cache. A module that cannot
// be patched at all gives a plan with a refusal. `options` may be NULL. The module must outlive
// the plan.
struct plan *plan_load(struct module *module, const struct plan_options *options);
void plan_free(struct plan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(plan_t, plan_free)

// Why every function is skipped, as in a Go program. Otherwise NULL.
const char *plan_refusal(const struct plan *plan);

// Whether the module's code uses or sets the GS base, which probes need for themselves.
bool plan_uses_gs(const struct plan *plan);

// `index` is the function's place in the module's table.
struct plan_function plan_function(const struct plan *plan, size_t index);

struct plan_exit {
	uint64_t address; // Of the instruction, in the file.
	bool runs_on; // Into the next function, after that instruction.
};

// The exits of a traced function, its cold parts included, as struct plan_exit.
GArray *plan_exits(const struct plan *plan, size_t index);

// Whether one of the options' points got a place for its probe.
bool plan_has_point(const struct plan *plan, uint64_t address);
// Whether the module has the loader's notification function, with a place for its probe.
bool plan_has_loader_probe(const struct plan *plan);
