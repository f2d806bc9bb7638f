#include "calls/live/follow.h"

#include <string.h>

#include "calls/live/lane.h"
#include "calls/live/modules.h"
#include "calls/live/setup.h"
#include "calls/live/snapshot.h"
#include "target/proc.h"

static struct space *fork_space(const struct space *parent, pid_t pid)
{
	struct space *space = space_create(parent->engine, SPACE_FORKED, pid);
	for (size_t i = 0; i < parent->patches->len; i++)
		g_ptr_array_add(space->patches, patch_copy(parent->patches->pdata[i]));
	space->scratch = parent->scratch;
	space->most_ring_bytes = parent->most_ring_bytes;
	space->changing = parent->changing || parent->state != SPACE_LIVE;
	return space;
}

static void on_born(struct target_client *client, struct target_thread *parent_thread,
		    struct target_thread *child, struct target_birth birth)
{
	struct engine *engine = (struct engine *)client;
	const struct lane *parent = parent_thread->data;
	if (!parent)
		return;
	struct space *space = parent->space;
	bool is_process = child->process != parent_thread->process;
	bool foreign = parent->foreign ||
		       (is_process && (engine->options->no_children || space->debugger ||
				       space->state == SPACE_LEFT || engine->releasing));
	if (is_process && space->debugger)
		engine_notice(
			engine, "debugger",
			"the children of %s are not traced, because it may want to trace them itself",
			space->name);
	if (!birth.shares_memory) {
		space = fork_space(space, child->tid);
		space->excluded = foreign;
	}
	struct lane *lane = lane_new(space, child);
	lane->foreign = foreign;
	lane->in_vfork = birth.parent_waits;
	lane->excluded |= foreign;
	lane->inherits_frames = is_process;
	memcpy(lane->about.name, parent->about.name, sizeof(lane->about.name));
	if (is_process && !birth.stack_bytes) {
		lane->about.stack_top = parent->about.stack_top;
		lane->about.stack_bytes = parent->about.stack_bytes;
	} else {
		lane->about.stack_bytes = MIN(birth.stack_bytes, UINT32_MAX);
	}
}

static void on_exec(struct target_client *client, struct target_thread *thread)
{
	struct engine *engine = (struct engine *)client;
	struct lane *lane = thread->data;
	bool foreign = (lane && lane->foreign) || thread->process->leaving || engine->releasing;
	if (lane)
		lane_end(lane);
	struct space *space = space_create(engine, SPACE_EXECED, thread->tid);
	space->excluded = foreign;
	lane_new(space, thread);
}

static void on_halted(struct target_client *client, struct target_thread *thread)
{
	struct lane *lane = thread->data;
	if (!lane)
		return;
	switch (lane->space->state) {
	case SPACE_FOUND:
		return;
	case SPACE_EXECED:
		setup_program(lane);
		return;
	case SPACE_FORKED:
		setup_fork(lane);
		return;
	case SPACE_LEFT:
		// Born while its space was being restored, with its parent's ring.
		if (!lane->has_gs && lane->space->arena)
			lane_give_ring(lane, NULL);
		return;
	case SPACE_LIVE:
		break;
	}
	if (!lane->has_gs)
		setup_thread(lane);
	if (lane->wants_start)
		lane_start(lane, true);
	if (lane->wants_frames)
		snapshot_take_frames(lane);
}

static bool is_fault(const siginfo_t *info)
{
	int number = info->si_signo;
	return info->si_code > 0 &&
	       (number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL);
}

// Whether the text at `address` is as in the file, and is not the inside of a window.
static bool is_restored(const struct lane *lane, const struct patch *patch, uint64_t address)
{
	g_autoptr(GArray) edits = image_edits(patch->image);
	const struct image_edit *last = NULL;
	for (size_t i = 0; i < edits->len; i++)
		if (g_array_index(edits, struct image_edit, i).address <= address)
			last = &g_array_index(edits, struct image_edit, i);
	if (!last || (last->address != address && image_enter(patch->image, address) == address))
		return true;
	uint8_t found[IMAGE_EDIT_BYTES];
	return target_read(lane->thread->process, last->address, found, last->length) ==
		       last->length &&
	       memcmp(found, last->bytes, last->length) != 0;
}

// A handler and a core file must see a fault at its own address. A handler may also go on from
// there, so then the function loses its probes and faults again in its own code.
static bool on_fault(struct lane *lane, const struct patch *patch, size_t function, int number)
{
	struct user_regs_struct registers;
	struct proc_status status;
	bool caught =
		!proc_status_read(lane->about.tid, &status) || proc_status_catches(&status, number);
	if (caught && function < patch->unit->function_count) {
		g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint32_t));
		uint32_t id = patch->unit->first_id + function;
		g_array_append_val(ids, id);
		modules_drop(lane->space, ids, "fault", NULL);
	}
	if (!target_registers(lane->thread, &registers) ||
	    lane_leave_probe(lane, &registers) == IMAGE_FAILED)
		return true;
	registers.rip = lane_original_pc(lane, registers.rip);
	if (caught && !is_restored(lane, patch, registers.rip))
		return true;
	target_set_registers(lane->thread, &registers);
	return !caught;
}

// After prctl(PR_SET_TSC), and in strict seccomp mode, every probe faults. The process is let go,
// and a fault that was its own happens again.
static bool is_forbidden_clock(struct lane *lane, const struct patch *patch, uint64_t pc,
			       const siginfo_t *info)
{
	struct space *space = lane->space;
	if (info->si_signo != SIGSEGV || info->si_code != SI_KERNEL)
		return false;
	if (space->lacks_tsc || !patch || !patch_reads_clock(patch, pc))
		return space->lacks_tsc;
	space->lacks_tsc = true;
	g_autoptr(GError) error = g_error_new(
		REARVIEW_ERROR, ERROR_UNSUPPORTED,
		"%s has turned off the time stamp counter, which probes need", space->name);
	setup_give_up(space, error);
	return true;
}

static bool meet_signal(struct engine *engine, struct target_thread *thread, const siginfo_t *info)
{
	struct lane *lane = thread->data;
	struct user_regs_struct registers;
	if (!lane || !target_registers(thread, &registers))
		return true;
	const struct patch *patch = space_patch_at(lane->space, registers.rip);
	if (is_forbidden_clock(lane, patch, registers.rip, info))
		return false;
	struct image_place place;
	if (is_fault(info) && patch && patch->image && range_has(patch->area, registers.rip) &&
	    image_locate(patch->image, registers.rip, &place)) {
		if (!on_fault(lane, patch, place.function, info->si_signo))
			return false;
	} else if (lane_leave_probe(lane, &registers) != IMAGE_FAILED) {
		lane_mark(lane, SITE_SIGNAL);
	}
	if (!lane->excluded && !engine->releasing)
		engine->host->signal(engine->host, lane->about.pid, lane->about.tid, info->si_signo,
				     clock_now_ns());
	return true;
}

// Within a remote call this comes from no poll, and yet it must not start one, which would act
// on the same stop again.
static bool on_signal(struct target_client *client, struct target_thread *thread,
		      const siginfo_t *info)
{
	struct engine *engine = (struct engine *)client;
	bool was_polling = engine->polling;
	engine->polling = true;
	bool deliver = meet_signal(engine, thread, info);
	engine->polling = was_polling;
	return deliver;
}

static void on_resuming(struct target_client *client, struct target_thread *thread)
{
	if (thread->data)
		lane_note_stop(thread->data, thread->stopped_ticks, clock_ticks());
}

static void on_exiting(struct target_client *client, struct target_thread *thread)
{
	struct lane *lane = thread->data;
	if (!lane || !lane->started)
		return;
	lane_read_name(lane);
	if (lane_needs_frames(lane))
		lane_capture_frames(lane);
}

static void on_gone(struct target_client *client, struct target_thread *thread)
{
	if (thread->data)
		lane_end(thread->data);
}

const struct target_client follow_client = {
	.born = on_born,
	.exec = on_exec,
	.halted = on_halted,
	.signal = on_signal,
	.resuming = on_resuming,
	.exiting = on_exiting,
	.gone = on_gone,
};
