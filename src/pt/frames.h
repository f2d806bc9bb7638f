// One thread's stack of open frames, and the stacks that its process has set aside.
//
// A stack is born where the record starts, after a gap and at each switch of coroutines. Its
// callers, the roots, are learnt as they are returned to. After a switch, the addresses returned
// to also pick out which of the parked stacks this is, and that gives the callers further out.
// Branches carry no stack pointer, so only the callers that all candidates share are taken.
#pragma once

#include "pt/place.h"
#include "pt/timeline.h"

enum frame_kind {
	FRAME_CALL,
	FRAME_KERNEL_ENTRY, // `return_address` is where the interrupted code goes on.
	FRAME_SIGNAL, // A handler or the code that it returns to; the same.
	FRAME_PAUSE, // Time that was not traced; the same.
};

struct frame {
	uint64_t return_address; // 0 if the call was not seen.
	uint64_t setjmp_address; // Where its last setjmp() returned, or 0.
	uint32_t callee; // NO_CALLEE for a stub, which has no span.
	uint8_t kind;
	uint8_t role;
	bool in_kernel;
};

typedef struct parking parking_t;

struct parking *parking_new(void);
void parking_free(struct parking *parking);

struct frames {
	struct timeline timeline;
	struct frame *open; // The outermost first.
	size_t depth, capacity;
	// A call returns at most this far past its `return_address`. Text gives no lengths.
	uint32_t slack;
	int32_t pid;
	struct parking *parking;
	uint32_t first_root;
	GArray *trail; // After a switch, an address in each root so far; otherwise empty.
	uint64_t parked_before; // The parking's clock at that switch.
};

void frames_init(struct frames *frames, int32_t pid, uint32_t slack, struct parking *parking,
		 struct step_spool *spool);
void frames_clear(struct frames *frames);
void frames_grow(struct frames *frames);

static inline bool frame_returns_to(const struct frame *frame, uint64_t address, uint32_t slack)
{
	return address - frame->return_address <= slack && frame->return_address;
}

static inline struct frame *frames_top(struct frames *frames)
{
	return &frames->open[frames->depth - 1];
}

// `flags` are those of the events, here and below.
static inline void frames_push(struct frames *frames, struct frame frame, uint8_t flags)
{
	if (G_UNLIKELY(frames->depth == frames->capacity))
		frames_grow(frames);
	// Field by field: a copy of the whole would go by way of the stack, and stall.
	struct frame *top = &frames->open[frames->depth++];
	top->return_address = frame.return_address;
	top->setjmp_address = frame.setjmp_address;
	top->callee = frame.callee;
	top->kind = frame.kind;
	top->role = frame.role;
	top->in_kernel = frame.in_kernel;
	if (frame.callee != NO_CALLEE)
		timeline_add(&frames->timeline, STEP_BEGIN, frame.callee, flags);
}

static inline void frames_pop(struct frames *frames, uint8_t flags)
{
	uint32_t callee = frames->open[--frames->depth].callee;
	if (callee != NO_CALLEE)
		timeline_add(&frames->timeline, STEP_END, callee, flags);
}

// Closes the innermost frame as seen, and those around it down to `depth` as skipped.
void frames_unwind(struct frames *frames, size_t depth);

// These three need an empty stack. After a birth, push a frame or add a root.
void frames_birth(struct frames *frames);
// `frame` has been there since the birth. `returned_to` is 0 if frames were skipped to reach it.
void frames_add_root(struct frames *frames, struct frame frame, uint64_t returned_to);
// A birth and its first root, for a stack that may have been parked at `address`.
void frames_resume(struct frames *frames, struct frame frame, uint64_t address);

// Closes every frame, where the record of this stack stops.
void frames_abandon(struct frames *frames, uint8_t flags);
// Closes every frame, for a stack that may go on where the frame at `index` returns.
void frames_park(struct frames *frames, size_t index);
// Whether a parked stack would go on at this address.
bool frames_parked_at(const struct frames *frames, uint64_t address);
