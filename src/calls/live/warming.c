#include "calls/live/warming.h"

#define ATTENTION_NS (20 * NS_PER_MS)
#define GLANCE_NS NS_PER_MS

enum {
	BUSY_BYTES = 128 << 10, // A thread that has written less is left alone.
	MOST_AHEAD_BYTES = 2 << 20,
	STEP_BYTES = 256 << 10, // The keeper is needed for other things too.
};

void warming_begin(struct space *space, uint64_t now_ns)
{
	space->warming_until_ns = now_ns + ATTENTION_NS;
}

// Returns whether there was anything to do.
static bool warm_lane(const struct lane *lane)
{
	struct ring *ring = lane->ring;
	uint64_t position = ring ? ring_position(ring) : 0;
	if (position < BUSY_BYTES)
		return false;
	uint64_t wanted =
		MIN(position + MIN(2 * position, MOST_AHEAD_BYTES), ring->shape.data_bytes);
	uint64_t start = MAX(ring->warm_bytes, position) & -(uint64_t)PAGE_BYTES;
	if (start + PAGE_BYTES > wanted)
		return false;
	// Well clear of the thread, which would otherwise wait for the very page that we are at.
	if (ring->warm_bytes <= position)
		start += STEP_BYTES;
	ring->warm_bytes = MIN(start + STEP_BYTES, ring->shape.data_bytes);
	// Reading shared memory maps it for writing too.
	for (uint64_t at = start; at < ring->warm_bytes; at += PAGE_BYTES) {
		char byte;
		target_read(lane->thread->process, ring->address + RING_HEADER_BYTES + at, &byte,
			    1);
	}
	return true;
}

uint64_t warming_step(struct space *space, uint64_t now_ns)
{
	if (now_ns >= space->warming_until_ns || space->state != SPACE_LIVE)
		return UINT64_MAX;
	for (size_t i = 0; i < space->lanes->len; i++) {
		if (warm_lane(space->lanes->pdata[i])) {
			warming_begin(space, now_ns);
			return now_ns;
		}
	}
	return now_ns + GLANCE_NS;
}
