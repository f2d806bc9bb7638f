// What machine code tells of a frame when the unwind rules need a register that is not known, or
// there are no rules. A guess is returned only if it leads to the return address of a call.
#pragma once

#include "symbols/unwind.h"

// The frame pointer of a frame that has one.
bool frame_guess_base(struct unwind_target *target, const struct unwind_frame *frame,
		      uint64_t *base);

// Whether the word at `slot` is the return address of a direct call of the frame's function.
bool frame_guess_returns_from(struct unwind_target *target, const struct unwind_frame *frame,
			      uint64_t slot);

// Where a Go function without a frame has its return address, once it is on another stack. `base`
// is the frame pointer, which is still its caller's, or if it was called `from_prologue`, that of
// the one above.
bool frame_guess_go_return(struct unwind_target *target, const struct unwind_frame *frame,
			   bool from_prologue, uint64_t base, uint64_t *slot);

// Whether an instruction is one of those to which a signal handler returns. Go and musl have no
// rules for them.
bool frame_guess_ends_signal(const struct module *module, uint64_t address);
