// The memory that probes write and rearview reads. Each thread's GS base points at its header.
//
// A probe fills the slot at `position & mask` and then advances `position`, so a reader never
// sees a slot half filled. No signal handler can come between the two, because the keeper moves a
// thread out of a probe before it delivers a signal. Once the keeper is gone a handler may, but
// then nobody reads, and the mask keeps every store within the mapping.
//
// The traced program can write all of this, so rearview trusts none of it.
#pragma once

#include <stdint.h>

// The slots start this far after the header.
enum {
	RING_HEADER_BYTES = 4096
};

// A site is (function id << 1) | SITE_EXIT, or without it for an entry.
enum {
	SITE_EXIT = 1
};

// In a watch slot only, at an exit: it is a tail call of a function that writes watch slots too.
#define SITE_GOES_ON (UINT32_C(1) << 31)

// Function ids start here. Lower sites are marks that the keeper writes for a stopped thread.
enum {
	FIRST_FUNCTION_ID = 16
};
enum {
	SITE_SIGNAL = 2
}; // A signal is being delivered.

struct ring_slot {
	uint64_t ticks;
	uint32_t stack; // Low half of the address of the call's return address.
	uint32_t site;
};

// Written by the probes of watched places, beside their ordinary slot if they have one.
struct watch_slot {
	struct ring_slot slot;
	uint64_t args[6]; // rdi, rsi, rdx, rcx, r8, r9. Not written at an exit.
};

// Two watch slots with a long time between them, as a slow call leaves. The probe copies them
// aside, so that a flood of quick calls cannot overwrite them before rearview has looked.
struct watch_pause {
	uint64_t watch_position; // Just after the two.
	struct watch_slot slots[2];
};

enum {
	RING_PAUSES = 16
};

struct ring_header {
	// Written by the thread.
	uint64_t position; // Bytes of slots ever written.
	uint64_t watch_position;
	uint32_t request; // A futex. The loader probe sets it to 1 and waits for 0.
	uint32_t bell; // A futex, which a probe changes and wakes to have the keeper look.
	uint64_t request_ticks; // When the loader probe began to wait.
	uint64_t pause_count; // Ever written.
	uint8_t padding[24];

	// Written by rearview, and seldom.
	uint64_t mask; // Bytes of slots, less one. With 0 only the first slot is used.
	uint64_t watch_mask;
	uint64_t watch_offset; // From the header to the first watch slot.
	// A lossless probe waits, before it writes, while position >= limit.
	uint64_t limit;
	// No probe waits once the TSC has passed this. The keeper keeps it a little ahead.
	uint64_t lease_ticks;
	uint64_t address; // Of this header in the traced process, for the futex calls.
	uint32_t drained; // A futex, which rearview changes and wakes after it raises `limit`.
	uint64_t minus_pause_ticks; // The least time that is a pause, negated. With 0 none is.

	struct watch_pause pauses[RING_PAUSES]; // Written by the thread, in a circle.
};
