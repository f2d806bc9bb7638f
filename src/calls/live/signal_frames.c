#include "calls/live/signal_frames.h"

#include <ucontext.h>

enum {
	MOST_BYTES = 1 << 20, // Searched of a thread's own stack,
	OTHER_STACK_BYTES = 1 << 16, // and of one whose end is not known.
	MOST_STACKS = 8,
	CONTEXT_BYTES = offsetof(ucontext_t, uc_mcontext.fpregs) + sizeof(void *),
};

// The kernel saves the segment registers and sets two flags, and puts the FPU state just above.
static bool is_context(const ucontext_t *context, uint64_t address)
{
	return (context->uc_flags | 1) == 7 && !context->uc_link &&
	       (context->uc_mcontext.gregs[REG_CSGSFS] & 0xffff) == 0x33 &&
	       (uint64_t)context->uc_mcontext.fpregs - address < 1024;
}

// Returns the stack pointer that a frame leads to on another stack, or 0.
static uint64_t search(const struct lane *lane, uint64_t sp, GArray *frames)
{
	uint64_t start = sp & -UINT64_C(16), to_top = lane->about.stack_top - start, next = 0;
	size_t size =
		to_top <= lane->about.stack_bytes ? MIN(to_top, MOST_BYTES) : OTHER_STACK_BYTES;
	g_autofree uint8_t *copy = g_malloc(size + sizeof(ucontext_t));
	size = target_load(lane->thread, start, copy, size);
	for (size_t at = 0; at + CONTEXT_BYTES <= size; at += 16) {
		const ucontext_t *context = (const ucontext_t *)(copy + at);
		if (!is_context(context, start + at))
			continue;
		struct signal_frame frame = {
			context->uc_mcontext.gregs[REG_RIP],
			start + at + offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]),
		};
		g_array_append_val(frames, frame);
		if (context->uc_mcontext.gregs[REG_RSP] - start >= size)
			next = context->uc_mcontext.gregs[REG_RSP];
	}
	return next;
}

GArray *signal_frames_find(const struct lane *lane, uint64_t sp)
{
	GArray *frames = g_array_new(false, false, sizeof(struct signal_frame));
	for (int i = 0; sp && i < MOST_STACKS; i++)
		sp = search(lane, sp, frames);
	return frames;
}
