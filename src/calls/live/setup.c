#include "calls/live/setup.h"

#include <elf.h>

#include "calls/live/lane.h"
#include "calls/live/modules.h"
#include "calls/live/restore.h"
#include "calls/live/suitability.h"
#include "target/proc.h"

#define PATIENCE_NS (5 * NS_PER_S)

static void restore(struct space *space)
{
	g_autoptr(GError) error = NULL;
	bool has_ours =
		space->state == SPACE_LIVE || space->state == SPACE_FORKED || space->scratch;
	space->state = SPACE_LEFT;
	for (size_t i = 0; i < space->lanes->len; i++)
		lane_stop_waiting(space->lanes->pdata[i]);
	if (has_ours && !restore_space(space, NULL, &error) && !error_is(error, ERROR_GONE))
		source_notice(space->engine->host,
			      "probes stay in %s, where they do no harm, until the next attach: %s",
			      space->name, error->message);
}

static void detach(struct space *space)
{
	GPtrArray *lanes = space->lanes;
	for (size_t i = 0; i < lanes->len; i++) {
		struct target_process *process = ((struct lane *)lanes->pdata[i])->thread->process;
		if (!process->leaving)
			target_detach(process);
	}
}

void setup_leave(struct space *space)
{
	restore(space);
	// At the end all go together: the death of an untraced child could not be hidden from the
	// waits of a parent that is still being stopped and resumed.
	if (!space->engine->releasing)
		detach(space);
}

void setup_give_up(struct space *space, const GError *error)
{
	restore(space);
	struct source_host *host = space->engine->host;
	// Another source may take the process over, and then its lanes end.
	if (space->lanes->len && !error_is(error, ERROR_GONE))
		host->unsupported(host, space_process(space)->pid, error->message);
	detach(space);
}

static bool check_suitable(struct space *space, GError **error)
{
	struct suitability suitability;
	if (!suitability_check(space->engine, target_proc_id(space_process(space)), &suitability,
			       error))
		return false;
	space->most_ring_bytes = suitability.most_ring_bytes;
	space->debugger = suitability.is_debugger && !space->engine->options->no_children;
	return true;
}

static struct ring *take_ring(struct lane *lane)
{
	return lane->ring ? lane->ring : arena_take(lane->space->arena, !lane->excluded);
}

// Gives each thread that can be reached a ring. The maps, if given, show rings to be unmapped.
static bool add_arena(struct space *space, const GArray *inherited, GError **error)
{
	if (space->engine->options->stacks_only) {
		space->state = SPACE_LIVE;
		return true;
	}
	struct remote *remote = space_borrow(space, 0, true, error);
	if (!remote)
		return false;
	size_t excluded = 0;
	for (size_t i = 0; i < space->lanes->len; i++)
		excluded += ((struct lane *)space->lanes->pdata[i])->excluded;
	space->arena = arena_new(space->engine->pool, remote, space->lanes->len - excluded,
				 excluded, space->most_ring_bytes, error);
	if (space->arena) {
		space->state = SPACE_LIVE;
		space->scratch = arena_scratch(space->arena);
		for (size_t i = 0; i < space->lanes->len; i++) {
			struct lane *lane = space->lanes->pdata[i];
			lane_give_ring(lane, take_ring(lane));
		}
		if (inherited && ((struct lane *)space->lanes->pdata[0])->has_gs)
			restore_unmap_rings(remote, inherited);
	}
	remote_end(remote);
	return space->arena != NULL;
}

// The kernel takes privileges from a traced exec. Run again untraced, the program gets them.
static bool restart_privileged(struct lane *lane)
{
	struct space *space = lane->space;
	if (!suitability_lost_privilege(lane->about.pid))
		return false;
	g_autoptr(GError) error = NULL;
	if (remote_exec_again(lane->thread, &error))
		engine_notice(
			space->engine, space->name,
			"%s is not traced, because it would lose its privileges; run rearview as root to trace it",
			space->name);
	else
		engine_notice(
			space->engine, space->name,
			"%s has lost its privileges by being traced (%s); run rearview as root, or with --no-children",
			space->name, error->message);
	restore(space);
	detach(space);
	return true;
}

void setup_program(struct lane *lane)
{
	struct space *space = lane->space;
	if (restart_privileged(lane))
		return;
	if (space->excluded) {
		setup_leave(space);
		return;
	}
	g_autoptr(GError) error = NULL;
	g_autoptr(GArray) maps = space_maps(space, NULL);
	lane_find_stack(lane, maps);
	if (check_suitable(space, &error) && add_arena(space, NULL, &error) &&
	    modules_sync(space, 0, &error))
		lane_start(lane, false);
	else
		setup_give_up(space, error);
}

void setup_fork(struct lane *lane)
{
	struct space *space = lane->space;
	if (space->excluded) {
		setup_leave(space);
		return;
	}
	// From here on it does not write to its parent's ring, whatever else fails.
	if (space->scratch)
		lane_set_gs(lane, space->scratch);
	if (space->changing) {
		// It may have any part of what its parent was getting, so it begins afresh.
		space->state = SPACE_FOUND;
		return;
	}
	g_autoptr(GError) error = NULL;
	g_autoptr(GArray) maps = space_maps(space, &error);
	lane_find_stack(lane, maps);
	if (maps && add_arena(space, maps, &error))
		lane_start(lane, true);
	else
		setup_give_up(space, error);
}

void setup_thread(struct lane *lane)
{
	struct space *space = lane->space;
	lane_find_stack(lane, space->maps);
	if (!space->arena) {
		lane->has_gs = true;
		return;
	}
	// It may ask to be traced before its exec. Holds wait for its parent, and so for it.
	if (lane->foreign && lane->in_vfork) {
		lane_give_ring(lane, NULL);
		target_detach(lane->thread->process);
		return;
	}
	struct ring *ring = take_ring(lane);
	if (!ring) {
		g_autoptr(GError) error = NULL;
		// Until it has its own, it must not write to its parent's.
		lane_set_gs(lane, space->scratch);
		g_autoptr(remote_t) remote = remote_begin(lane->thread, &error);
		ring = remote ? arena_grow(space->arena, remote, !lane->excluded, &error) : NULL;
		if (!ring && !lane->excluded && !error_is(error, ERROR_GONE))
			engine_notice(
				space->engine, error->message,
				"thread %d of %s, and perhaps later ones, are not recorded: %s",
				lane->about.tid, space->name, error->message);
	}
	if (lane_give_ring(lane, ring))
		lane_start(lane, lane->inherits_frames);
}

// A thread that we do not know of would get no ring, and fault in its first probe.
static bool hold_every_thread(struct space *space, GError **error)
{
	for (;;) {
		if (!space_hold(space, error))
			return false;
		struct target_process *process = space_process(space);
		size_t known = process->threads->len;
		bool added = target_add_latecomers(process, error);
		for (size_t i = known; i < process->threads->len; i++)
			lane_read_name(lane_new(space, process->threads->pdata[i]));
		if (!added || known == process->threads->len)
			return added;
	}
}

static bool check_threads(struct space *space, GError **error)
{
	g_autoptr(GArray) maps = space_maps(space, error);
	if (!maps || !hold_every_thread(space, error))
		return false;
	bool uses_gs = false;
	for (size_t i = 0; i < space->lanes->len; i++) {
		struct lane *lane = space->lanes->pdata[i];
		struct user_regs_struct registers;
		lane_find_stack(lane, maps);
		uses_gs |= target_registers(lane->thread, &registers) &&
			   !restore_owns_gs(maps, registers.gs_base);
	}
	space_resume(space);
	if (space->lanes->len && proc_shares_memory(space_process(space)->pid))
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s shares its memory with another process", space->name);
	return !uses_gs || fail_with(error, ERROR_UNSUPPORTED,
				     "%s uses the GS register, which probes need", space->name);
}

// Polls until no lane is `waiting`. Returns false if that takes too long.
static bool await_lanes(struct space *space, bool (*waiting)(const struct lane *lane))
{
	for (size_t i = 0; i < space->lanes->len; i++)
		if (waiting(space->lanes->pdata[i]))
			target_interrupt(((struct lane *)space->lanes->pdata[i])->thread);
	uint64_t deadline = clock_now_ns() + PATIENCE_NS;
	for (engine_poll(space->engine, 0); clock_now_ns() < deadline;
	     engine_poll(space->engine, NS_PER_MS)) {
		bool any = false;
		for (size_t i = 0; i < space->lanes->len; i++)
			any |= waiting(space->lanes->pdata[i]);
		if (!any)
			return true;
	}
	return false;
}

static bool lacks_gs(const struct lane *lane)
{
	return !lane->has_gs;
}

static bool wants_start(const struct lane *lane)
{
	return lane->wants_start;
}

void setup_start_lanes(struct space *space)
{
	for (size_t i = 0; i < space->lanes->len; i++) {
		struct lane *lane = space->lanes->pdata[i];
		lane->wants_start = !lane->excluded;
	}
	// One that is late starts when it does halt.
	await_lanes(space, wants_start);
}

static bool attach(struct space *space, GError **error)
{
	if (!check_suitable(space, error))
		return false;
	bool occupied = false;
	if (!space->engine->options->stacks_only &&
	    !(check_threads(space, error) && restore_space(space, &occupied, error)))
		return false;
	if (occupied)
		return fail_with(
			error, ERROR_FAILED,
			"%s is stopped in a probe that a killed rearview left; let it run for a moment (kill -CONT), and try again",
			space->name);
	g_ptr_array_set_size(space->patches, 0);
	space->changing = true;
	if (!add_arena(space, NULL, error))
		return false;
	// In a recording of stacks alone, this is the first look at where they are.
	g_autoptr(GArray) maps = space->arena ? NULL : space_maps(space, NULL);
	space->maps = maps;
	bool stopped = await_lanes(space, lacks_gs);
	space->maps = NULL;
	if (!stopped)
		return fail_with(error, ERROR_FAILED,
				 "a thread of %s does not stop; try again when it runs",
				 space->name);
	if (!modules_sync(space, 0, error))
		return false;
	space->changing = false;
	setup_start_lanes(space);
	return true;
}

bool setup_found(struct space *space, GError **error)
{
	g_autoptr(GError) problem = NULL;
	// A process that has ended, or run exec, meanwhile is followed like any other.
	if (!space->lanes->len || attach(space, &problem) || !space->lanes->len)
		return true;
	if (error_is(problem, ERROR_UNSUPPORTED)) {
		setup_give_up(space, problem);
		return true;
	}
	setup_leave(space);
	g_propagate_error(error, g_steal_pointer(&problem));
	return false;
}

void setup_modules(struct space *space, pid_t tid)
{
	g_autoptr(GError) error = NULL;
	if (modules_sync(space, tid, &error) || error_is(error, ERROR_GONE))
		return;
	if (error_is(error, ERROR_UNSUPPORTED))
		setup_give_up(space, error);
	else
		engine_notice(space->engine, "maps",
			      "the libraries that %s loads are not traced: %s", space->name,
			      error->message);
}
