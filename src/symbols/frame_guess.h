// What machine code tells of a frame when the unwind rules need a register that is not known, or
// there are no rules. A guess is returned only if it leads to the return address of a call.
#pragma once

#include "symbols/unwind.h"

// The frame pointer of a frame that has one.
bool frame_guess_base(struct unwind_target *target, const struct unwind_frame *frame,
		      uint64_t *base);

// Whether an interrupted function has pushed nothing, so that its return address is on top.
bool frame_guess_is_empty(struct unwind_target *target, const struct unwind_frame *frame);
