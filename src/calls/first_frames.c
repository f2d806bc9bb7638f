#include "calls/first_frames.h"

#include <stdbool.h>

// A frame nearer the top of the stack than every event so far was entered before them all.
struct search {
	const struct journal_lane *lane;
	uint64_t least_depth;
	GArray *frames; // Innermost first.
};

static bool is_outermost_yet(struct search *search, uint32_t stack)
{
	uint32_t depth = (uint32_t)search->lane->stack_top - stack;
	if (depth >= search->least_depth)
		return false;
	search->least_depth = depth;
	return true;
}

static void search_slots(struct search *search, const struct ring_slot *slots, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct journal_frame frame = { slots[i].site >> 1, slots[i].stack };
		if (frame.function >= FIRST_FUNCTION_ID && is_outermost_yet(search, frame.stack) &&
		    slots[i].site & SITE_EXIT)
			g_array_append_val(search->frames, frame);
	}
}

GArray *first_frames_find(const struct journal_lane *lane, const struct ring_slot *slots,
			  size_t count, const GArray *seen, size_t seen_after)
{
	// A stack seen before any slot is the answer itself, whichever stacks it crosses.
	if (seen && !seen_after)
		return g_array_copy((GArray *)seen);
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct journal_frame));
	struct search search = { lane, (uint64_t)lane->stack_bytes + 1, found };
	size_t split = seen ? seen_after : 0;
	search_slots(&search, slots, split);
	for (size_t i = seen ? seen->len : 0; i-- > 0;)
		if (is_outermost_yet(&search, g_array_index(seen, struct journal_frame, i).stack))
			g_array_append_val(found, g_array_index(seen, struct journal_frame, i));
	if (split < count)
		search_slots(&search, slots + split, count - split);

	GArray *frames = g_array_sized_new(false, false, sizeof(struct journal_frame), found->len);
	for (size_t i = found->len; i-- > 0;)
		g_array_append_val(frames, g_array_index(found, struct journal_frame, i));
	return frames;
}
