#include "calls/replay/plain.h"

#include <string.h>

enum {
	// For half a second or so, time takes one plain multiplication.
	MOST_TICKS = 1 << 30,
	PREFETCH_SLOTS = 64,
	PREFETCH_WORDS = 128,
};

// A place is a stack and a site, read as one number.
static inline uint64_t place_at(const void *stack_and_site)
{
	uint64_t place;
	memcpy(&place, stack_and_site, sizeof(place));
	return place;
}

#define EXIT_BIT ((uint64_t)SITE_EXIT << 32)

// Whether a call or a return comes next is anyone's guess, so make_events() does not branch on
// it, but looks here.
static const struct {
	// The step is plain if the innermost frame's place, less the slot's, plus `bias`, has none
	// of the bits of `odd`.
	uint64_t bias[2], odd[2];
	ptrdiff_t frame_bytes[2];
	uint64_t stack_mask[2], depth_bits[2], begin_bytes[2];
} steps = {
	.bias = { -1, EXIT_BIT },
	.odd = { (uint32_t)-NEAR_BELOW, UINT64_MAX },
	.frame_bytes = { sizeof(struct nested_frame), -(ptrdiff_t)sizeof(struct nested_frame) },
	.stack_mask = { UINT32_MAX, 0 },
	.depth_bits = { UINT64_C(1) << 32, -(UINT64_C(1) << 32) },
	.begin_bytes = { sizeof(struct event), 0 },
};

// It stores neighbouring fields as one word.
G_STATIC_ASSERT(offsetof(struct event, thread) == 8 && offsetof(struct event, kind) == 16);
G_STATIC_ASSERT(offsetof(struct event, depth) == 20);
G_STATIC_ASSERT(EVENT_BEGIN == 0 && (int)EVENT_END == SITE_EXIT);

static inline uint64_t time_of(const struct plain_run *run, uint64_t ticks)
{
	return run->first_ns + (ticks * run->ns_per_tick >> PLAIN_FRACTION_BITS);
}

static inline __attribute__((always_inline)) size_t make_events(struct plain_run *run,
								const struct ring_slot *slots,
								size_t count, struct event *events,
								bool with_ends, size_t *made)
{
	struct nested_frame *top = run->innermost;
	const struct ring_slot *slot = slots;
	struct event *event = events;
	uint64_t last_ticks = 0, depth_bits = run->depth << 32;
	for (; slot < slots + count; slot++) {
		uint64_t place = place_at(&slot->stack), ticks = slot->ticks - run->first_ticks;
		uint64_t is_exit = slot->site & SITE_EXIT, id = place >> 33;
		if (G_UNLIKELY(id >= run->function_count || ticks < last_ticks ||
			       ticks >= MOST_TICKS ||
			       (place_at(top) - place + steps.bias[is_exit]) & steps.odd[is_exit]))
			break;
		uint32_t function = run->functions[id];
		if (G_UNLIKELY(function == UNKNOWN_FUNCTION))
			break;
		last_ticks = ticks;
		memcpy(&top[1], &place, sizeof(place));
		top = (struct nested_frame *)((char *)top + steps.frame_bytes[is_exit]);
		event->time_ns = time_of(run, ticks);
		uint64_t who = run->thread | (uint64_t)function << 32;
		memcpy(&event->thread, &who, sizeof(who));
		if (with_ends) {
			memcpy(&event->kind, &is_exit, sizeof(is_exit));
			event++->stack_bytes = (run->base - place) & steps.stack_mask[is_exit];
		} else {
			// What an exit writes, the next slot overwrites.
			memcpy(&event->kind, &depth_bits, sizeof(depth_bits));
			event->stack_bytes = (uint32_t)(run->base - place);
			depth_bits += steps.depth_bits[is_exit];
			event = (struct event *)((char *)event + steps.begin_bytes[is_exit]);
		}
	}
	run->innermost = top;
	run->last_ns = time_of(run, last_ticks);
	*made = event - events;
	return slot - slots;
}

size_t plain_to_events(struct plain_run *run, const struct ring_slot *slots, size_t count,
		       struct event *events)
{
	size_t made;
	return make_events(run, slots, count, events, true, &made);
}

size_t plain_to_begins(struct plain_run *run, const struct ring_slot *slots, size_t count,
		       struct event *events, size_t *made)
{
	return make_events(run, slots, count, events, false, made);
}

// Here an entry and an exit have too little in common to be worth doing both.
size_t plain_to_tape(struct plain_run *run, const struct ring_slot *slots, size_t count,
		     struct tape *tape)
{
	struct nested_frame *top = run->innermost;
	const struct ring_slot *slot = slots;
	uint64_t *open = tape->open, *next = tape->words + tape->count;
	uint64_t last_ticks = 0, last_start_ns = tape->last_start_ns;
	for (; slot < slots + count; slot++) {
		uint64_t place = place_at(&slot->stack), ticks = slot->ticks - run->first_ticks;
		if (G_UNLIKELY(ticks < last_ticks || ticks >= MOST_TICKS))
			break;
		uint64_t time_ns = time_of(run, ticks);
		if (place & EXIT_BIT) {
			if (G_UNLIKELY(place - EXIT_BIT != place_at(top) || place < 2 * EXIT_BIT ||
				       open[-1] <= tape->offset || time_ns <= last_start_ns))
				break;
			uint64_t *call = tape->words + (*--open - tape->offset);
			call[0] += tape->closing;
			call[2] = time_ns;
			top--;
		} else {
			uint64_t id = place >> 33;
			if (G_UNLIKELY(top->stack - (uint32_t)place - 1 >= NEAR_BELOW ||
				       id >= run->function_count))
				break;
			uint64_t function = run->functions[id];
			if (G_UNLIKELY(function >= tape->tag_count || !tape->tags[function]))
				break;
			__builtin_prefetch(slot + PREFETCH_SLOTS);
			__builtin_prefetch(next + PREFETCH_WORDS, 1);
			next[0] = tape->tags[function] | tape->open_bits;
			next[1] = last_start_ns = time_ns;
			next[2] = tape->open_word;
			*open++ = tape->offset + (next - tape->words);
			next += TAPE_CALL_WORDS;
			memcpy(++top, &place, sizeof(place));
		}
		last_ticks = ticks;
	}
	tape->open = open;
	tape->count = next - tape->words;
	tape->last_start_ns = last_start_ns;
	run->innermost = top;
	run->last_ns = time_of(run, last_ticks);
	return slot - slots;
}
