#include "calls/live/watching.h"

#include <stdlib.h>
#include <string.h>

#include "base/io.h"

enum {
	STEP_SLOTS = 128
};

static uint64_t watch_position(const struct ring *ring)
{
	return ring_read_position(&ring->header->watch_position, sizeof(struct watch_slot));
}

static void report(const struct lane *lane, const struct watch_slot *slot, bool in_progress)
{
	struct engine *engine = lane->space->engine;
	struct watchers watchers =
		catalog_watchers(engine->catalog, (slot->slot.site & ~SITE_GOES_ON) >> 1);
	struct watch_event event = {
		.is_exit = slot->slot.site & SITE_EXIT,
		.pid = lane->about.pid,
		.tid = lane->about.tid,
		.time_ns = clock_scale_ns(&engine->scale, slot->slot.ticks),
		.stack = slot->slot.stack,
		.in_progress = in_progress,
		.goes_on = slot->slot.site & SITE_GOES_ON,
	};
	if (!event.is_exit)
		memcpy(event.args, slot->args, sizeof(event.args));
	uint64_t bits = event.is_exit ? watchers.exits : watchers.entries;
	for (; bits; bits &= bits - 1) {
		event.watch = __builtin_ctzll(bits);
		event.callee = watchers.as_callee >> event.watch & 1 ? watchers.name : NULL;
		engine->host->watch_event(engine->host, &event);
	}
}

// Reports a run of entries and exits of one frame as durations, as far as the host needs no more.
// Returns how many slots that took.
static size_t report_calls(const struct lane *lane, const struct watch_slot *slots, size_t count)
{
	struct engine *engine = lane->space->engine;
	uint32_t site = slots->slot.site, stack = slots->slot.stack;
	struct watchers watchers = catalog_watchers(engine->catalog, site >> 1);
	uint64_t bit = watchers.exits;
	if ((site & SITE_EXIT) || !bit || bit != watchers.entries || (bit & (bit - 1)) ||
	    watchers.as_callee || !engine->host->watch_calls)
		return 0;
	const struct clock_scale span = { .ns_per_tick = engine->scale.ns_per_tick };
	uint64_t durations[STEP_SLOTS / 2];
	size_t calls = 0;
	for (; calls < count / 2; calls++) {
		const struct ring_slot *entry = &slots[2 * calls].slot,
				       *exit = &slots[2 * calls + 1].slot;
		if (entry->site != site || exit->site != site + SITE_EXIT ||
		    entry->stack != stack || exit->stack != stack || exit->ticks < entry->ticks)
			break;
		durations[calls] = clock_scale_ns(&span, exit->ticks - entry->ticks);
	}
	return calls ? 2 * engine->host->watch_calls(engine->host, __builtin_ctzll(bit),
						     lane->about.tid, stack, durations, calls) :
		       0;
}

// The scale is exact only between its two readings, so the later one is taken anew.
static void update_scale(struct engine *engine)
{
	engine->scale = clock_scale_between(engine->first_pair, clock_pair_now());
}

void watching_start(struct lane *lane)
{
	lane->watch_position = watch_position(lane->ring);
	struct engine *engine = lane->space->engine;
	update_scale(engine);
	// A little short of it, as the scale is still rough.
	uint64_t pause_ns = MIN(engine->options->watch_pause_ns, NS_PER_S) * 7 / 8;
	if (lane->ring->shape.watch_bytes)
		lane->ring->header->minus_pause_ticks =
			-(uint64_t)(((unsigned __int128)pause_ns << 40) /
				    MAX(engine->scale.ns_per_tick, 1));
	// The calls that a child inherits are its parent's to time.
	for (size_t i = 0; !lane->inherits_frames && i < lane->frames->len; i++) {
		const struct journal_frame *frame =
			&g_array_index(lane->frames, struct journal_frame, i);
		struct watch_slot slot = { .slot = { lane->start_ticks, frame->stack,
						     frame->function << 1 } };
		report(lane, &slot, true);
	}
}

// They are in another CPU's cache, from which memcpy() fetches one line at a time.
static void copy_slots(struct watch_slot *to, const struct watch_slot *from, size_t count)
{
	enum {
		AHEAD_SLOTS = 32
	};
	for (size_t i = 0; i < count; i++) {
		__builtin_prefetch(from + i + AHEAD_SLOTS);
		to[i] = from[i];
	}
}

static void lose_up_to(struct lane *lane, uint64_t position)
{
	struct source_host *host = lane->space->engine->host;
	if (position <= lane->watch_position)
		return;
	host->watch_reset(host, lane->about.tid,
			  (position - lane->watch_position) / sizeof(struct watch_slot));
	lane->watch_position = position;
}

// Passes over slots that have been overwritten, but for those that probes have copied aside.
static void skip_to(struct lane *lane, uint64_t end)
{
	const struct ring_header *header = lane->ring->header;
	uint64_t count = ring_read_position(&header->pause_count, 1);
	for (uint64_t i = count - MIN(count, RING_PAUSES); i < count; i++) {
		struct watch_pause pause = header->pauses[i % RING_PAUSES];
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		if (ring_read_position(&header->pause_count, 1) - i >= RING_PAUSES)
			continue; // A probe may have been writing it.
		uint64_t at = (pause.watch_position & -sizeof(*pause.slots)) - sizeof(pause.slots);
		if (at >= end)
			continue;
		for (size_t j = 0; j < G_N_ELEMENTS(pause.slots); j++, at += sizeof(*pause.slots)) {
			if (at < lane->watch_position)
				continue;
			lose_up_to(lane, at);
			report(lane, &pause.slots[j], false);
			lane->watch_position += sizeof(*pause.slots);
		}
	}
	lose_up_to(lane, end);
}

bool watching_read(struct lane *lane)
{
	const struct ring *ring = lane->ring;
	if (!lane->started || !ring || !ring->shape.watch_bytes)
		return false;
	struct engine *engine = lane->space->engine;
	uint64_t size = ring->shape.watch_bytes, end = watch_position(ring);
	const char *slots = (char *)ring->header + RING_HEADER_BYTES + ring->shape.data_bytes;
	bool busy = lane->watch_position + size / 16 < end;
	if (lane->watch_position < end)
		update_scale(engine);
	while (lane->watch_position < end) {
		struct watch_slot copy[STEP_SLOTS];
		uint64_t at = lane->watch_position;
		size_t bytes = MIN(MIN(end - at, sizeof(copy)), size - at % size);
		copy_slots(copy, (struct watch_slot *)(slots + at % size), bytes / sizeof(*copy));
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		uint64_t now = watch_position(ring);
		now = MAX(now, end); // Only a wild write takes it back.
		if (now - at >= size) {
			skip_to(lane, MIN(MAX(now - size / 2, at + bytes), end));
			continue;
		}
		for (size_t i = 0, count = bytes / sizeof(*copy); i < count;) {
			size_t taken = report_calls(lane, &copy[i], count - i);
			if (!taken)
				report(lane, &copy[i], false);
			i += MAX(taken, 1);
		}
		lane->watch_position += bytes;
	}
	return busy;
}

void watching_end(struct lane *lane)
{
	struct engine *engine = lane->space->engine;
	watching_read(lane);
	if (engine->options->watch_count)
		engine->host->watch_reset(engine->host, lane->about.tid, 0);
}

// Whether `other` is nearer the top of the thread's own stack than `stack` is.
static bool is_above(const struct lane *lane, uint32_t other, uint32_t stack)
{
	uint32_t top = lane->about.stack_top;
	return top - stack <= lane->about.stack_bytes && top - other < top - stack;
}

bool watching_call_is_open(const struct lane *lane, uint32_t stack, uint64_t entry_ns)
{
	// The last two fields of a thread that is not running are its stack pointer and its pc.
	g_autofree char *text = file_text("/proc/%d/syscall", lane->about.tid);
	g_auto(GStrv) fields = g_strsplit(text ? text : "", " ", 0);
	size_t count = g_strv_length(fields);
	if (count >= 3 && is_above(lane, strtoull(fields[count - 2], NULL, 16), stack))
		return false;
	if (!lane->ring)
		return true;
	const struct clock_scale *scale = &lane->space->engine->scale;
	uint64_t end = ring_position(lane->ring);
	uint64_t first = MAX(lane->start_position, end - MIN(end, lane->ring_bytes / 2));
	for (uint64_t at = end; at > first; at -= sizeof(struct ring_slot)) {
		struct ring_slot slot = *ring_slot_at(lane->ring, at - sizeof(slot));
		// With a margin for the scale, which has changed since the entry was reported.
		if (clock_scale_ns(scale, slot.ticks) <= entry_ns + NS_PER_US)
			break;
		bool replaces = slot.stack == stack && !(slot.site & SITE_EXIT);
		if (slot.site >> 1 >= FIRST_FUNCTION_ID &&
		    (replaces || is_above(lane, slot.stack, stack)))
			return false;
	}
	return true;
}
