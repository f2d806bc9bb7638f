#include "calls/live/lane.h"

#include <string.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/pages.h"
#include "calls/live/space.h"
#include "calls/live/watching.h"

enum {
	USUAL_STACK_BYTES = 8 << 20,
	LARGEST_STACK_BYTES = 1 << 30,
	MOST_STOPS = 1 << 16,
	// Past a lossless ring's limit, for what the keeper writes on the thread's behalf.
	SPARE_BYTES = PAGE_BYTES,
	// Slots past the position that a probe may be writing.
	UNPUBLISHED_BYTES = 4 * sizeof(struct ring_slot),
};

struct lane *lane_new(struct space *space, struct target_thread *thread)
{
	struct lane *lane = g_new(struct lane, 1);
	pid_t pid = thread->process->pid;
	*lane = (struct lane){
		.space = space,
		.thread = thread,
		.about = { .serial = ++space->engine->next_serial, .pid = pid, .tid = thread->tid },
		.excluded = space->excluded ||
			    (space->engine->options->main_thread && thread->tid != pid),
		.frames = g_array_new(false, false, sizeof(struct journal_frame)),
		.stops = g_array_new(false, false, sizeof(struct journal_stop)),
	};
	memcpy(lane->about.name, space->name, sizeof(space->name));
	memcpy(lane->about.process_name, space->name, sizeof(space->name));
	g_ptr_array_add(space->lanes, lane);
	thread->data = lane;
	return lane;
}

void lane_free(struct lane *lane)
{
	g_array_unref(lane->frames);
	g_array_unref(lane->stops);
	g_bytes_unref(lane->drops);
	lane_drop_history(lane);
	g_free(lane);
}

struct lane *lane_copy(const struct lane *lane)
{
	struct lane *copy = g_memdup2(lane, sizeof(*lane));
	copy->space = NULL;
	copy->thread = NULL;
	copy->ring = NULL;
	copy->frames = g_array_copy(lane->frames);
	copy->stops = g_array_copy(lane->stops);
	if (copy->drops)
		g_bytes_ref(copy->drops);
	if (copy->history.bytes)
		g_bytes_ref(copy->history.bytes);
	return copy;
}

static uint64_t kept_bytes(const struct lane *lane)
{
	return sizeof(*lane) + lane->history.count * sizeof(struct ring_slot) +
	       lane->frames->len * sizeof(struct journal_frame) +
	       lane->stops->len * sizeof(struct journal_stop);
}

struct lane *lane_pop_ended(struct engine *engine)
{
	struct lane *lane = g_queue_pop_head(&engine->ended_lanes);
	if (lane)
		engine->ended_bytes -= kept_bytes(lane);
	return lane;
}

void lane_end(struct lane *lane)
{
	struct engine *engine = lane->space->engine;
	bool keep = lane->started && !engine->releasing;
	if (keep) {
		lane_copy_history(lane);
		watching_end(lane);
	}
	if (lane->ring)
		lane->ring->in_use = false;
	g_ptr_array_remove(lane->space->lanes, lane);
	lane->thread->data = NULL;
	lane->space = NULL;
	lane->thread = NULL;
	lane->ring = NULL;
	if (!keep) {
		lane_free(lane);
		return;
	}
	g_queue_push_tail(&engine->ended_lanes, lane);
	engine->ended_bytes += kept_bytes(lane);
	while (!engine_is_lossless(engine) && engine->ended_lanes.length > 1 &&
	       engine->ended_bytes > pool_cap(engine->pool) / 4) {
		lane_free(lane_pop_ended(engine));
		engine->forgotten_lanes++;
	}
}

bool lane_set_gs(struct lane *lane, uint64_t address)
{
	struct user_regs_struct registers;
	if (!target_registers(lane->thread, &registers))
		return false;
	registers.gs_base = address;
	return target_set_registers(lane->thread, &registers);
}

bool lane_give_ring(struct lane *lane, struct ring *ring)
{
	lane->ring = ring;
	lane->has_gs = lane_set_gs(lane, ring ? ring->address : lane->space->scratch);
	return lane->has_gs;
}

void lane_find_stack(struct lane *lane, const GArray *maps)
{
	struct user_regs_struct registers;
	struct journal_lane *about = &lane->about;
	if (!target_registers(lane->thread, &registers) ||
	    (about->stack_top && about->stack_top - registers.rsp < about->stack_bytes))
		return;
	const struct mapping *mapping = maps ? maps_find(maps, registers.rsp) : NULL;
	struct rlimit limit;
	uint64_t bytes =
		about->stack_top || !about->stack_bytes ? USUAL_STACK_BYTES : about->stack_bytes;
	if (mapping && g_str_equal(mapping->path, "[stack]")) {
		if (prlimit(about->pid, RLIMIT_STACK, NULL, &limit) == 0)
			bytes = limit.rlim_cur;
	} else if (mapping) {
		bytes = mapping->end - mapping->start;
	}
	about->stack_top = mapping ? mapping->end : registers.rsp + 16;
	about->stack_bytes = MIN(bytes, LARGEST_STACK_BYTES);
}

void lane_open_ring(struct lane *lane)
{
	struct ring_header *header = lane->ring->header;
	uint64_t old_limit = header->limit;
	__atomic_store_n(&header->limit, lane->wanted_position + lane->ring_bytes - SPARE_BYTES,
			 __ATOMIC_SEQ_CST);
	if (ring_position(lane->ring) >= old_limit)
		ring_wake(&header->drained, header->drained + 1);
}

void lane_stop_waiting(struct lane *lane)
{
	if (!lane->ring)
		return;
	lane->ring->header->limit = UINT64_MAX;
	ring_wake(&lane->ring->header->drained, lane->ring->header->drained + 1);
}

static void report_no_room(const struct lane *lane)
{
	const struct space *space = lane->space;
	const char *remedy = space->most_ring_bytes < pool_cap(space->engine->pool) / 2 ?
				     "the process's limits with prlimit --as or --memlock" :
				     "--max-memory";
	engine_notice(
		space->engine, remedy,
		"thread %d, and perhaps later ones, are not recorded, because the rings have reached their cap; raise %s",
		lane->about.tid, remedy);
}

void lane_start(struct lane *lane, bool in_progress)
{
	struct engine *engine = lane->space->engine;
	lane->wants_start = false;
	bool has_ring = lane->ring && ring_shape_records(lane->ring->shape);
	if (lane->ring && !has_ring && !lane->excluded)
		report_no_room(lane);
	if (lane->excluded || !(has_ring || engine->options->stacks_only))
		return;
	if (in_progress)
		lane_capture_frames(lane);
	lane->started = true;
	lane->start_ticks = clock_ticks();
	if (!has_ring)
		return;
	lane->shape = lane->ring->shape;
	lane->ring_bytes = lane->shape.data_bytes;
	lane->start_position = lane->wanted_position = lane->budget_position =
		lane->frames_position = ring_position(lane->ring);
	watching_start(lane);
	if (engine_is_lossless(engine))
		lane_open_ring(lane);
}

enum image_outcome lane_leave_probe(struct lane *lane, struct user_regs_struct *registers)
{
	const struct patch *patch = space_patch_at(lane->space, registers->rip);
	return patch ? patch_leave(patch, lane->thread, registers) : IMAGE_OUTSIDE;
}

uint64_t lane_original_pc(const struct lane *lane, uint64_t pc)
{
	const struct patch *patch = space_patch_at(lane->space, pc);
	struct image_place place;
	return patch && patch->image && range_has(patch->area, pc) &&
			       image_locate(patch->image, pc, &place) ?
		       place.original :
		       pc;
}

void lane_mark(struct lane *lane, uint32_t site)
{
	if (!lane->started || !lane->ring)
		return;
	uint64_t position = ring_position(lane->ring);
	if (position >= lane->ring->header->limit)
		return;
	*ring_slot_at(lane->ring, position) = (struct ring_slot){ clock_ticks(), 0, site };
	lane->ring->header->position = position + sizeof(struct ring_slot);
}

bool lane_needs_frames(const struct lane *lane)
{
	// With a margin, since the thread may write on before its ring is copied.
	return lane->started && lane->ring && !engine_is_lossless(lane->space->engine) &&
	       ring_position(lane->ring) - lane->frames_position > lane->ring_bytes / 2;
}

void lane_read_name(struct lane *lane)
{
	g_autofree char *name =
		file_text("/proc/%d/task/%d/comm", lane->about.pid, lane->about.tid);
	if (name)
		g_strlcpy(lane->about.name, name, sizeof(lane->about.name));
}

void lane_note_stop(struct lane *lane, uint64_t from_ticks, uint64_t to_ticks)
{
	GArray *stops = lane->stops;
	struct journal_stop stop = { MAX(from_ticks, lane->start_ticks), to_ticks };
	if (!lane->started || stop.from_ticks >= to_ticks)
		return;
	while (stops->len && g_array_index(stops, struct journal_stop, stops->len - 1).to_ticks >=
				     stop.from_ticks) {
		stop.from_ticks =
			MIN(stop.from_ticks,
			    g_array_index(stops, struct journal_stop, stops->len - 1).from_ticks);
		g_array_set_size(stops, stops->len - 1);
	}
	if (stops->len == MOST_STOPS)
		g_array_remove_range(stops, 0, MOST_STOPS / 2);
	g_array_append_val(stops, stop);
}

// The oldest position whose slot the thread has not begun to overwrite.
static uint64_t oldest_intact(const struct lane *lane, uint64_t position)
{
	return position + UNPUBLISHED_BYTES - MIN(position + UNPUBLISHED_BYTES, lane->ring_bytes);
}

void lane_drop_history(struct lane *lane)
{
	g_clear_pointer(&lane->history.bytes, g_bytes_unref);
	lane->history = (struct history){ 0 };
}

void lane_copy_history(struct lane *lane)
{
	enum {
		STEP_BYTES = 1 << 16
	};
	struct history *history = &lane->history;
	lane_drop_history(lane);
	*history =
		(struct history){ .position = lane->wanted_position, .end_ticks = clock_ticks() };
	uint64_t end = lane->ring ? ring_position(lane->ring) : 0;
	uint64_t first = MAX(lane->wanted_position, oldest_intact(lane, end));
	if (first >= end)
		return;
	// Oldest first, ahead of the thread. What it overtakes is given up.
	size_t room = end - first;
	char *copy = pages_new(room);
	for (uint64_t at = first; at < end;) {
		uint64_t size =
			MIN(MIN(end - at, STEP_BYTES), lane->ring_bytes - at % lane->ring_bytes);
		memcpy(copy + (at - first), ring_slot_at(lane->ring, at), size);
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		uint64_t intact = oldest_intact(lane, ring_position(lane->ring));
		if (intact > at)
			at = first = MIN(intact + MIN(STEP_BYTES, lane->ring_bytes / 8), end);
		else
			at += size;
	}
	history->bytes = pages_to_bytes(copy, room, end - first);
	history->slots = (struct ring_slot *)copy;
	history->count = (end - first) / sizeof(struct ring_slot);
	history->position = first;
}
