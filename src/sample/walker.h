// Turns what a sample caught into a stack of frame numbers.
#pragma once

#include "sample/history.h"
#include "sample/space.h"
#include "symbols/unwind.h"

struct walker *walker_new(struct sample_frames *frames, bool frame_pointers_only);
void walker_free(struct walker *walker);

// Each of these starts a new stack, which lasts until the next.

// From registers and a copy of the stack that starts at the stack pointer.
struct stack *walk_copy(struct walker *walker, struct sample_space *space,
			const struct unwind_registers *registers, const uint8_t *copy, size_t size);
// From a list of addresses, the innermost first, of which all but that one are return addresses.
struct stack *walk_addresses(struct walker *walker, struct sample_space *space,
			     const uint64_t *addresses, size_t count, bool complete);
// From a thread that is not running, or from its `capture`. Reloads the space if it proves out of
// date. `stack_top` is the thread's to keep between calls, and starts as 0.
struct stack *walk_live(struct walker *walker, struct sample_space *space, pid_t tid,
			const struct unwind_registers *registers, GBytes *capture,
			uint64_t *stack_top);
// Copies all of a stopped thread's stack, so that it can go on before the walk. NULL unless the
// stack is known to be short.
GBytes *walk_capture(pid_t tid, const struct unwind_registers *registers, uint64_t stack_top);

// Adds kernel addresses, the innermost first, on top of the stack.
void walk_kernel(struct walker *walker, const uint64_t *addresses, size_t count);
