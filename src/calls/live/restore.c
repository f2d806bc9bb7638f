#include "calls/live/restore.h"

#include "base/pace.h"
#include "calls/live/lane.h"
#include "calls/live/rewrite.h"
#include "calls/live/signal_frames.h"

static bool is_ring(const struct mapping *mapping)
{
	return g_str_equal(mapping->path, "/memfd:" ARENA_FILE_NAME);
}

bool restore_owns_gs(const GArray *maps, uint64_t gs_base)
{
	// A thread that was being born when the rings went keeps an address that leads nowhere.
	const struct mapping *mapping = maps_find(maps, gs_base);
	return !mapping || is_ring(mapping);
}

static GArray *ring_ranges(const GArray *maps)
{
	GArray *ranges = g_array_new(false, false, sizeof(struct address_range));
	for (size_t i = 0; i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		struct address_range range = { mapping->start, mapping->end };
		if (is_ring(mapping))
			g_array_append_val(ranges, range);
	}
	return ranges;
}

// Those from `first` on, in at most `calls` calls, of which neighbours share one. Returns the next.
static size_t unmap_ranges(struct remote *remote, const GArray *ranges, size_t first, size_t calls)
{
	size_t i = first;
	for (; i < ranges->len && calls; calls--) {
		struct address_range joined = g_array_index(ranges, struct address_range, i++);
		while (i < ranges->len &&
		       g_array_index(ranges, struct address_range, i).start == joined.end)
			joined.end = g_array_index(ranges, struct address_range, i++).end;
		remote_unmap(remote, joined.start, joined.end - joined.start, NULL);
	}
	return i;
}

void restore_unmap_rings(struct remote *remote, const GArray *maps)
{
	g_autoptr(GArray) rings = ring_ranges(maps);
	unmap_ranges(remote, rings, 0, SIZE_MAX);
}

// What cannot be unmapped is only unused memory.
static void unmap_gently(struct space *space, const GArray *ranges)
{
	for (size_t next = 0; next < ranges->len;) {
		struct remote *remote = space_borrow(space, 0, false, NULL);
		if (!remote)
			return;
		next = unmap_ranges(remote, ranges, next, CALLS_A_BORROWING);
		space_give_back(space, remote);
	}
}

struct undo {
	struct rewrite rewrite;
	const struct space *space;
	struct address_range area;
};

static uint64_t finish_hop(struct rewrite *rewrite, uint64_t pc)
{
	const struct undo *undo = (struct undo *)rewrite;
	return area_follow_jump(space_process(undo->space), undo->area, pc);
}

static bool undo_area(struct space *space, struct address_range area, GError **error)
{
	if (!space->lanes->len)
		return true;
	g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct text_change));
	g_autofree void *log = area_read_undo(space_process(space), area, changes);
	if (!log)
		return fail_with(error, ERROR_FAILED, "cannot read the undo log in %s",
				 space->name);
	struct undo undo = { { changes, .lenient = true, .redirect = finish_hop }, space, area };
	return rewrite_text(space, &undo.rewrite, error);
}

static bool in_any(const GArray *areas, uint64_t pc)
{
	for (size_t i = 0; i < areas->len; i++)
		if (range_has(g_array_index(areas, struct address_range, i), pc))
			return true;
	return false;
}

enum use {
	UNUSED,
	USED_BY_SIGNAL_FRAME,
	USED_BY_THREAD
};

// The text is whole again, so any instruction of it is a place to go on.
static enum use evacuate(struct lane *lane, const GArray *areas)
{
	struct user_regs_struct registers;
	if (!target_registers(lane->thread, &registers))
		return UNUSED;
	if (lane_leave_probe(lane, &registers) == IMAGE_STUCK) {
		registers.rip = lane_original_pc(lane, registers.rip);
		target_set_registers(lane->thread, &registers);
	}
	if (in_any(areas, registers.rip))
		return USED_BY_THREAD;
	g_autoptr(GArray) frames = signal_frames_find(lane, registers.rsp);
	for (size_t i = 0; i < frames->len; i++)
		if (in_any(areas, g_array_index(frames, struct signal_frame, i).pc))
			return USED_BY_SIGNAL_FRAME;
	return UNUSED;
}

// Nothing leads into the areas any more, so whoever is in them leaves soon. Ends in a hold.
static bool await_unused(struct space *space, const GArray *areas, enum use *use, GError **error)
{
	for (int tries = 0;; tries++) {
		if (!space_hold(space, error))
			return false;
		*use = UNUSED;
		for (size_t i = 0; i < space->lanes->len; i++) {
			enum use its = evacuate(space->lanes->pdata[i], areas);
			*use = MAX(*use, its);
		}
		// A probe that a killed keeper left waiting takes until its lease ends.
		if (*use == UNUSED || tries == (*use == USED_BY_THREAD ? 70 : 5))
			return true;
		uint64_t until = clock_now_ns() + (tries + 1) * NS_PER_MS;
		while (!space->engine->polling && clock_now_ns() < until)
			engine_poll(space->engine, NS_PER_MS);
	}
}

static void clear_gs(struct space *space, const GArray *maps)
{
	for (size_t i = 0; i < space->lanes->len; i++) {
		struct lane *lane = space->lanes->pdata[i];
		struct user_regs_struct registers;
		if (target_registers(lane->thread, &registers) &&
		    restore_owns_gs(maps, registers.gs_base))
			lane_set_gs(lane, 0);
	}
	space->scratch = 0;
}

bool restore_space(struct space *space, bool *occupied, GError **error)
{
	g_autoptr(GArray) maps = space_maps(space, error);
	if (!maps)
		return false;
	g_autoptr(GArray) areas = area_find_all(space_process(space), maps, error);
	if (!areas)
		return false;
	g_autoptr(GArray) rings = ring_ranges(maps);
	if (!areas->len && !rings->len)
		return true;
	space->changing = true;
	if (space_is_running(space))
		pace_set(PACE_PATIENT);
	for (size_t i = 0; i < areas->len; i++)
		if (!undo_area(space, g_array_index(areas, struct address_range, i), error))
			return false;
	enum use use;
	if (!await_unused(space, areas, &use, error))
		return false;
	if (occupied)
		*occupied = use == USED_BY_THREAD;
	if (use == UNUSED) {
		clear_gs(space, maps);
		for (size_t i = 0; i < space->patches->len; i++)
			((struct patch *)space->patches->pdata[i])->area =
				(struct address_range){ 0 };
		space_resume(space);
		unmap_gently(space, areas);
		unmap_gently(space, rings);
	}
	engine_poll(space->engine, 0);
	space->changing = false;
	return true;
}
