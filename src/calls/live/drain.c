#include "calls/live/drain.h"

#include "base/pace.h"
#include "calls/live/lane.h"
#include "calls/live/scribe.h"

#define ASIDE_INTERVAL_NS (5 * NS_PER_MS)

enum {
	STEP_BYTES = 1 << 17,
	// Threads that end are drained whether or not the reader keeps up. Beyond this, the keeper
	// waits.
	MOST_BACKLOG = 64 << 20,
};

// A round takes each lane up to where it was when its turn came.
struct drain {
	struct engine *engine;
	struct scribe *scribe;
	struct preload *preload; // May be NULL.
	uint64_t round, round_ticks;
	uint32_t serial; // Of the lane whose turn it is, or 0,
	uint64_t goal; // and where that ends.
	uint64_t moved_bytes; // In this step.
	uint64_t aside_ns; // When the keeper last changed its CPU.
};

struct drain *drain_new(struct engine *engine, GError **error)
{
	const struct source_options *options = engine->options;
	bool brief = json_is_true(json_object_get(options->extra, "in-order"));
	struct scribe *scribe = options->stream ?
					scribe_new(engine, options->stream, brief) :
					scribe_open(engine, options->full_directory, error);
	if (!scribe)
		return NULL;
	struct drain *drain = g_new(struct drain, 1);
	*drain = (struct drain){ .engine = engine, .scribe = scribe };
	if (!brief)
		drain->preload = preload_new();
	scribe_set_preload(scribe, drain->preload);
	return drain;
}

void drain_close(struct drain *drain)
{
	if (drain)
		g_clear_pointer(&drain->scribe, scribe_free);
}

void drain_free(struct drain *drain)
{
	if (!drain)
		return;
	drain_close(drain);
	preload_free(drain->preload);
	g_free(drain);
}

// Names the lane, and says where its slots go on if that is not where they left off.
static void announce(struct drain *drain, struct lane *lane, uint64_t position, uint64_t ticks)
{
	scribe_clock(drain->scribe);
	scribe_lane(drain->scribe, lane);
	if (!lane->announced)
		scribe_start(drain->scribe,
			     (struct journal_start){ lane->start_position, lane->start_ticks, 0,
						     lane->inherits_frames },
			     lane->frames);
	lane->announced = true;
	if (position > lane->wanted_position) {
		uint64_t lost = (position - lane->wanted_position) / sizeof(struct ring_slot);
		scribe_start(drain->scribe, (struct journal_start){ position, ticks, lost, 0 },
			     NULL);
		lane->wanted_position = position;
	}
	scribe_stops(drain->scribe, lane->stops, 0);
	g_array_set_size(lane->stops, 0);
}

static void drain_history(struct drain *drain, struct lane *lane)
{
	const struct history *history = &lane->history;
	announce(drain, lane, history->position,
		 history->count ? history->slots[0].ticks : history->end_ticks);
	scribe_slots(drain->scribe, history->slots, history->count);
	lane->wanted_position += history->count * sizeof(struct ring_slot);
}

static void drain_ended(struct drain *drain)
{
	for (struct lane *lane; (lane = lane_pop_ended(drain->engine));) {
		drain_history(drain, lane);
		scribe_ticks(drain->scribe, JOURNAL_END, lane->history.end_ticks);
		lane_free(lane);
		scribe_flush(drain->scribe, scribe_backlog(drain->scribe) > MOST_BACKLOG, NULL);
	}
}

static void reopen(struct lane *lane)
{
	// It has waited since its last event, or a little less.
	uint64_t position = ring_position(lane->ring);
	if (position >= lane->ring->header->limit)
		lane_note_stop(lane,
			       ring_slot_at(lane->ring, position - sizeof(struct ring_slot))->ticks,
			       clock_ticks());
	lane_open_ring(lane);
}

// A busy thread that has room, and yet stood still while its ring was copied, is most likely
// waiting for the keeper's CPU. The kernel seldom parts two tasks of which one runs so briefly.
static void give_way(struct drain *drain, const struct lane *lane, uint64_t old_position,
		     uint64_t copied_bytes)
{
	if (copied_bytes < STEP_BYTES || copied_bytes > lane->ring_bytes / 2 ||
	    ring_position(lane->ring) != old_position)
		return;
	uint64_t now_ns = clock_now_ns();
	if (now_ns - drain->aside_ns >= ASIDE_INTERVAL_NS) {
		drain->aside_ns = now_ns;
		pace_step_aside();
	}
}

// Returns whether the lane's turn is over.
static bool drain_live(struct drain *drain, struct lane *lane, bool alone)
{
	uint64_t position = ring_position(lane->ring);
	if (drain->serial != lane->about.serial) {
		drain->serial = lane->about.serial;
		drain->goal = position;
	}
	if (lane->announced && drain->goal <= lane->wanted_position)
		return true;
	if (position - lane->wanted_position > lane->ring_bytes - PAGE_BYTES / 2) {
		// The lease lapsed, and the thread did not wait.
		lane_copy_history(lane);
		drain_history(drain, lane);
		lane_open_ring(lane);
		return true;
	}
	announce(drain, lane, lane->wanted_position, 0);
	if (alone)
		scribe_alone(drain->scribe);
	uint64_t from = lane->wanted_position;
	while (lane->wanted_position < drain->goal && scribe_room(drain->scribe) > STEP_BYTES) {
		uint64_t at = lane->wanted_position;
		uint64_t bytes = MIN(MIN(drain->goal - at, STEP_BYTES),
				     lane->ring_bytes - at % lane->ring_bytes);
		scribe_slots(drain->scribe, ring_slot_at(lane->ring, at),
			     bytes / sizeof(struct ring_slot));
		lane->wanted_position += bytes;
		drain->moved_bytes += bytes;
		reopen(lane);
		scribe_flush(drain->scribe, false, NULL);
	}
	if (alone && lane->wanted_position == position)
		give_way(drain, lane, position, position - from);
	return lane->wanted_position >= drain->goal;
}

// Returns whether the round is complete.
static bool continue_round(struct drain *drain)
{
	if (!drain->round_ticks) {
		drain->round++;
		drain->round_ticks = clock_ticks();
	}
	g_autoptr(GPtrArray) lanes = engine_lanes(drain->engine);
	for (size_t i = 0; i < lanes->len; i++) {
		struct lane *lane = lanes->pdata[i];
		if (!lane->started || lane->wants_start || lane->drain_round == drain->round)
			continue;
		if (scribe_room(drain->scribe) <= 2 * STEP_BYTES ||
		    !drain_live(drain, lane, lanes->len == 1))
			return false;
		lane->drain_round = drain->round;
		drain->serial = 0;
	}
	scribe_clock(drain->scribe);
	scribe_ticks(drain->scribe, JOURNAL_ROUND, drain->round_ticks);
	drain->round_ticks = 0;
	return true;
}

bool drain_step(struct drain *drain, bool *busy, GError **error)
{
	drain->moved_bytes = 0;
	drain_ended(drain);
	if (!scribe_flush(drain->scribe, false, error))
		return false;
	*busy = scribe_backlog(drain->scribe) || !continue_round(drain) ||
		drain->moved_bytes > STEP_BYTES / 2;
	return scribe_flush(drain->scribe, false, error);
}

bool drain_finish(struct drain *drain, struct snapshot *snapshot, GError **error)
{
	struct engine *engine = drain->engine;
	drain_ended(drain);
	g_autoptr(GPtrArray) lanes = engine_lanes(engine);
	for (size_t i = 0; i < lanes->len; i++) {
		struct lane *lane = lanes->pdata[i];
		if (!lane->started)
			continue;
		lane_copy_history(lane);
		// Its ring is needed no more, and it must not wait while the reader catches up.
		lane_stop_waiting(lane);
		lane_read_name(lane);
		drain_history(drain, lane);
		scribe_ticks(drain->scribe, JOURNAL_END, lane->history.end_ticks);
	}
	*snapshot = (struct snapshot){ snapshot->directory, engine->first_pair.ns, clock_now_ns(),
				       engine->first_pair.ns,
				       .ring_bytes = pool_wanted_bytes(engine->pool) };
	g_autoptr(json_t) notes = engine_notes(engine);
	return scribe_finish(drain->scribe, notes, error);
}
