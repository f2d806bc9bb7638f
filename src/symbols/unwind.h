// Walks a stack without frame pointers, from registers and a way to read memory.
#pragma once

#include <sys/user.h>

#include "symbols/cfi.h"

struct unwind_registers {
	uint64_t value[DWARF_REGISTERS];
	uint32_t known; // A bit for each. DWARF_RIP and DWARF_RSP are enough to start.
};

struct unwind_registers unwind_registers_from_ptrace(const struct user_regs_struct *registers);
struct unwind_registers unwind_registers_at(uint64_t pc, uint64_t sp);

// The process being unwound. Embed it as the first member of a struct that has what they need.
struct unwind_target {
	// The module whose code is at `pc`, with its load bias; NULL for generated code.
	struct module *(*module_at)(struct unwind_target *target, uint64_t pc, uint64_t *bias);
	// Reads a word that is not in `stack`. May be NULL.
	bool (*read)(struct unwind_target *target, uint64_t address, uint64_t *word);
	// A copy of some memory, usually from the stack pointer up. May be empty.
	const uint8_t *stack;
	uint64_t stack_address;
	size_t stack_size;
	bool frame_pointers_only; // Use no unwind data.
};

struct unwind_frame {
	uint64_t pc; // In the process: where the frame will go on.
	// An address inside the instruction being run, for looking up names: `pc`, less one if it
	// is a return address. Link-time if there is a module.
	uint64_t address;
	struct module *module; // Borrowed; NULL if there is none.
	uint64_t sp;
	uint64_t cfa; // The stack pointer at the function's entry, plus 8; 0 if not known.
	bool signal_frame; // The kernel's or Go's: the next frame was interrupted, not calling.
};

// Remembers the rules of the addresses it has met, and holds references to their modules. One
// serves any number of processes, but only one thread at a time.
typedef struct unwinder unwinder_t;

struct unwinder *unwinder_new(void);
void unwinder_free(struct unwinder *unwinder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(unwinder_t, unwinder_free)

// Fills in up to `most` frames, the innermost first, and returns how many. `complete` (may be
// NULL) tells whether the last is the outermost. Code without unwind data is crossed by its
// frame pointer, if it has one.
size_t unwind(struct unwinder *unwinder, struct unwind_target *target,
	      const struct unwind_registers *start, struct unwind_frame *frames, size_t most,
	      bool *complete);
