#include "calls/live/snapshot.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/pace.h"
#include "calls/first_frames.h"
#include "calls/live/lane.h"
#include "calls/live/scribe.h"

#define PATIENCE_NS (NS_PER_S / 2)

enum {
	SMALL_RING_BYTES = 1 << 20
};

void snapshot_take_frames(struct lane *lane)
{
	lane_capture_frames(lane);
	// It is quickly copied, and the thread could go round it before the keeper is back.
	if (lane->ring_bytes <= SMALL_RING_BYTES)
		lane_copy_history(lane);
}

static void ask_for_frames(struct lane *lane)
{
	lane_drop_history(lane);
	lane->wants_frames = lane_needs_frames(lane);
	if (lane->wants_frames)
		target_interrupt(lane->thread);
}

// A thread whose ring has wrapped halts for a moment, to have its stack unwound. Each ring is
// copied as soon as that is done, since a busy one lasts only milliseconds.
static void copy_rings(struct engine *engine)
{
	g_autoptr(GPtrArray) asked = engine_lanes(engine);
	for (size_t i = 0; i < asked->len; i++)
		ask_for_frames(asked->pdata[i]);
	uint64_t deadline = clock_now_ns() + PATIENCE_NS;
	for (uint64_t wait_ns = 0;;) {
		engine_poll(engine, wait_ns);
		bool patient = clock_now_ns() < deadline, waiting = false, copied_much = false;
		g_autoptr(GPtrArray) lanes = engine_lanes(engine);
		// After a long copy, the threads that have halted meanwhile come first.
		for (size_t i = 0; i < lanes->len && !copied_much; i++) {
			struct lane *lane = lanes->pdata[i];
			if (lane->wants_frames && patient) {
				waiting = true;
			} else if (lane->started && !lane->history.end_ticks) {
				lane_copy_history(lane);
				copied_much = lane->history.count > PAGE_BYTES;
				// The thread has gone right round since its stack was seen.
				if (patient && lane->history.position > lane->frames_position &&
				    lane_needs_frames(lane)) {
					ask_for_frames(lane);
					waiting = true;
				}
			}
		}
		if (!waiting && !copied_much)
			return;
		wait_ns = copied_much ? 0 : NS_PER_MS;
	}
}

struct saving {
	GThread *thread;
	struct scribe *scribe;
	GPtrArray *lanes;
	json_t *notes;
	struct clock_scale scale;
	struct snapshot *snapshot;
	struct ring_shape *shortest;
	GError *error;
	int done;
};

// What was copied from a halted thread holds until it went on.
static uint64_t end_of_history(const struct lane *lane)
{
	uint64_t ticks = lane->history.end_ticks;
	for (size_t i = lane->stops->len; i-- > 0;) {
		const struct journal_stop *stop =
			&g_array_index(lane->stops, struct journal_stop, i);
		if (stop->from_ticks <= ticks)
			return MAX(ticks, stop->to_ticks);
	}
	return ticks;
}

// By its busiest part, since the thread may have been idle for the rest.
static uint64_t fill_time_ns(const struct history *history, const struct clock_scale *scale)
{
	enum {
		PARTS = 4
	};
	size_t part = history->count / PARTS;
	if (!part)
		return 0;
	uint64_t least = UINT64_MAX;
	for (size_t i = 0; i < PARTS; i++)
		least = MIN(least, history->slots[(i + 1) * part - 1].ticks -
					   history->slots[i * part].ticks);
	const struct clock_scale span = { .ns_per_tick = scale->ns_per_tick };
	return PARTS * clock_scale_ns(&span, least);
}

static void save_lane(struct saving *saving, const struct lane *lane)
{
	struct scribe *scribe = saving->scribe;
	struct snapshot *snapshot = saving->snapshot;
	const struct history *history = &lane->history;
	bool whole = history->position == lane->start_position;
	struct journal_start start = { .position = history->position,
				       .inherited = whole && lane->inherits_frames };
	start.ticks = whole	     ? lane->start_ticks :
		      history->count ? history->slots[0].ticks :
				       history->end_ticks;
	start.ticks = CLAMP(start.ticks, lane->start_ticks, history->end_ticks);
	// The stack tells what is under the calls only if the slots reach back to when it was seen.
	bool usable = lane->frames_position >= history->position;
	size_t before = (lane->frames_position - history->position) / sizeof(struct ring_slot);
	g_autoptr(GArray) frames =
		first_frames_find(&lane->about, history->slots, history->count,
				  usable ? lane->frames : NULL, MIN(before, history->count));
	scribe_lane(scribe, lane);
	scribe_start(scribe, start, frames);
	scribe_slots(scribe, history->slots, history->count);
	scribe_stops(scribe, lane->stops, start.ticks);
	uint64_t end_ticks = end_of_history(lane);
	scribe_ticks(scribe, JOURNAL_END, end_ticks);

	uint64_t from_ns = clock_scale_ns(&saving->scale, start.ticks);
	snapshot->from_ns = MIN(snapshot->from_ns, from_ns);
	snapshot->to_ns = MAX(snapshot->to_ns, clock_scale_ns(&saving->scale, end_ticks));
	if (!whole && from_ns > snapshot->whole_from_ns) {
		snapshot->whole_from_ns = from_ns;
		snapshot->ring_bytes = lane->ring_bytes;
		snapshot->fill_ns = fill_time_ns(history, &saving->scale);
		snapshot->written_bytes = history->position - lane->start_position +
					  history->count * sizeof(struct ring_slot);
		*saving->shortest = lane->shape;
	}
}

static void save(struct saving *saving)
{
	pace_set(PACE_PATIENT);
	scribe_clock(saving->scribe);
	for (size_t i = 0; i < saving->lanes->len; i++)
		save_lane(saving, saving->lanes->pdata[i]);
	scribe_finish(saving->scribe, saving->notes, &saving->error);
	g_ptr_array_unref(saving->lanes);
	g_atomic_int_set(&saving->done, true);
}

static void *save_aside(void *saving)
{
	// The program and the keeper's main thread come first.
	setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 5);
	save(saving);
	return NULL;
}

static GPtrArray *take_lanes(struct engine *engine)
{
	GPtrArray *taken = g_ptr_array_new_with_free_func((GDestroyNotify)lane_free);
	for (GList *link = engine->ended_lanes.head; link; link = link->next)
		g_ptr_array_add(taken, lane_copy(link->data));
	g_autoptr(GPtrArray) lanes = engine_lanes(engine);
	for (size_t i = 0; i < lanes->len; i++) {
		struct lane *lane = lanes->pdata[i];
		if (!lane->history.end_ticks)
			continue;
		lane_read_name(lane);
		g_ptr_array_add(taken, lane_copy(lane));
		lane_drop_history(lane);
	}
	return taken;
}

struct saving *snapshot_begin(struct engine *engine, struct snapshot *snapshot, GError **error)
{
	struct scribe *scribe = scribe_open(engine, snapshot->directory, error);
	if (!scribe)
		return NULL;
	copy_rings(engine);
	*snapshot = (struct snapshot){ snapshot->directory, UINT64_MAX,
				       .ring_bytes = pool_wanted_bytes(engine->pool) };
	engine->shortest =
		(struct ring_shape){ .data_bytes = snapshot->ring_bytes, .most_bytes = UINT64_MAX };
	struct saving *saving = g_new(struct saving, 1);
	*saving =
		(struct saving){ .scribe = scribe,
				 .lanes = take_lanes(engine),
				 .notes = engine_notes(engine),
				 .scale = clock_scale_between(engine->first_pair, clock_pair_now()),
				 .snapshot = snapshot,
				 .shortest = &engine->shortest };
	saving->thread = g_thread_try_new("snapshot", save_aside, saving, NULL);
	// The program may have used up the limit on processes, and that may be why it is traced.
	if (!saving->thread)
		save(saving);
	return saving;
}

bool snapshot_is_saved(const struct saving *saving)
{
	return g_atomic_int_get(&saving->done);
}

bool snapshot_end(struct saving *saving, GError **error)
{
	g_clear_pointer(&saving->thread, g_thread_join);
	struct snapshot *snapshot = saving->snapshot;
	if (snapshot->from_ns > snapshot->to_ns)
		snapshot->from_ns = snapshot->to_ns = clock_now_ns();
	snapshot->whole_from_ns = MAX(snapshot->whole_from_ns, snapshot->from_ns);
	bool saved = !saving->error;
	if (!saved)
		g_propagate_error(error, saving->error);
	scribe_free(saving->scribe);
	json_decref(saving->notes);
	g_free(saving);
	return saved;
}
