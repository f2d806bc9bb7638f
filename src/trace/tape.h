// A short cut from a decoder to a writer that stores a call as three words: a tag, the start and
// the end. The decoder fills the writer's buffer itself, at about half the cost of making a begin
// and an end event and taking them apart again. What does not fit this goes as events.
#pragma once

#include <stdint.h>

#include "base/error.h"

enum {
	TAPE_CALL_WORDS = 3,
	TAPE_MOST_EVENTS = 1024,
};

// Room for TAPE_MOST_EVENTS begins and ends, without flags, of one thread.
struct tape {
	// A begin appends `tags[function] | open_bits`, the time and `open_word`. A function whose
	// tag is 0 or missing needs an event.
	const uint64_t *tags;
	uint64_t tag_count, open_bits, open_word;
	// An end adds this to the first word of its call, and puts the time in the third.
	uint64_t closing;

	uint64_t *words; // The output, from `offset` words on.
	uint64_t offset, count;
	// Past the innermost of a stack of offsets, where the calls in progress are. One that is
	// not above `offset` needs an event to end it, as does a call that ends at `last_start_ns`.
	uint64_t *open;
	uint64_t last_start_ns;
};

// It belongs with a sink, which must have had all earlier events, and gets none while a tape is
// out.
struct tape_deck {
	// False if the thread's next event must be an event.
	bool (*lend)(struct tape_deck *deck, uint32_t thread, struct tape *tape);
	// `events` is how many the tape has taken the place of.
	bool (*take_back)(struct tape_deck *deck, uint32_t thread, const struct tape *tape,
			  size_t events, GError **error);
};
