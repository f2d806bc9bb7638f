#include "calls/live/rewrite.h"

#include <inttypes.h>
#include <string.h>

#include "calls/live/lane.h"
#include "calls/live/signal_frames.h"

// One hold writes this much, in about half a millisecond.
enum {
	BATCH_BYTES = 1 << 20
};

struct run {
	uint64_t address;
	size_t size;
	uint8_t *bytes;
	size_t first_change, end_change;
	const struct text_change *witness; // One that applies, and expects certain bytes.
};

static const struct text_change *change_at(const struct rewrite *rewrite, size_t index)
{
	return &g_array_index(rewrite->changes, struct text_change, index);
}

// The runs for the changes from `*next` on, as many as fit in `buffer`, which has two pages to
// spare for a change that crosses the end.
static GArray *next_batch(const struct rewrite *rewrite, size_t *next, uint8_t *buffer)
{
	GArray *runs = g_array_new(false, false, sizeof(struct run));
	struct run *run = NULL;
	size_t used = 0;
	for (; *next < rewrite->changes->len; ++*next) {
		const struct text_change *change = change_at(rewrite, *next);
		uint64_t start = change->address & -(uint64_t)PAGE_BYTES;
		uint64_t end =
			(change->address + change->length + PAGE_BYTES - 1) & -(uint64_t)PAGE_BYTES;
		if (run && end > run->address + run->size && used >= BATCH_BYTES)
			break;
		if (!run || start > run->address + run->size) {
			struct run fresh = { start, 0, buffer + used, *next, *next, NULL };
			g_array_append_val(runs, fresh);
			run = &g_array_index(runs, struct run, runs->len - 1);
		}
		used += end - run->address - run->size;
		run->size = end - run->address;
		run->end_change = *next + 1;
	}
	return runs;
}

static uint8_t *place_of(const struct text_change *change, const struct run *run)
{
	return run->bytes + (change->address - run->address);
}

static bool applies(const struct text_change *change, const struct run *run)
{
	return !change->before ||
	       memcmp(place_of(change, run), change->before, change->length) == 0;
}

static bool prepare_run(const struct space *space, const struct rewrite *rewrite, struct run *run,
			GError **error)
{
	const struct target_process *process = space_process(space);
	if (!process)
		return fail_with(error, ERROR_GONE, "%s has ended", space->name);
	if (target_read(process, run->address, run->bytes, run->size) != run->size) {
		run->size = 0;
		return rewrite->lenient ||
		       fail_with(error, ERROR_GONE, "its code has been unmapped");
	}
	bool changed = false;
	for (size_t i = run->first_change; i < run->end_change; i++) {
		const struct text_change *change = change_at(rewrite, i);
		if (applies(change, run)) {
			changed |=
				memcmp(place_of(change, run), change->after, change->length) != 0;
			run->witness = change->before ? change : run->witness;
		} else if (!rewrite->lenient) {
			return fail_with(error, ERROR_FAILED,
					 "its code at 0x%" PRIx64 " is not what the file holds",
					 change->address);
		}
	}
	if (!changed) {
		run->size = 0;
		return true;
	}
	// Copying the pages is most of a first write, and needs no hold.
	if (!rewrite->lenient && space_is_running(space) &&
	    !target_write(process, run->address, run->bytes, run->size, error))
		return false;
	for (size_t i = run->first_change; i < run->end_change; i++) {
		const struct text_change *change = change_at(rewrite, i);
		if (applies(change, run))
			memcpy(place_of(change, run), change->after, change->length);
	}
	return true;
}

// The module may have been unloaded since the run was read, and its place given to other memory.
static bool is_still_there(const struct target_process *process, const struct run *run)
{
	const struct text_change *witness = run->witness;
	uint8_t found[UINT8_MAX];
	return !witness ||
	       (target_read(process, witness->address, found, witness->length) == witness->length &&
		memcmp(found, witness->before, witness->length) == 0);
}

static bool redirect_lane(struct lane *lane, struct rewrite *rewrite)
{
	struct user_regs_struct registers, old;
	if (!target_registers(lane->thread, &registers))
		return true;
	if (rewrite->changes_probes && lane_leave_probe(lane, &registers) == IMAGE_FAILED)
		return false;
	old = registers;
	// A thread born just now has no ring yet, and must not need one if the keeper is killed.
	if (!registers.gs_base && lane->space->state == SPACE_LIVE)
		registers.gs_base = lane->space->scratch;
	// No window holds a system call, which the kernel may yet restart by stepping back.
	if ((int64_t)registers.orig_rax < 0)
		registers.rip = rewrite->redirect(rewrite, registers.rip);
	if (memcmp(&old, &registers, sizeof(old)) != 0)
		target_set_registers(lane->thread, &registers);

	g_autoptr(GArray) frames = signal_frames_find(lane, registers.rsp);
	for (size_t i = 0; i < frames->len; i++) {
		const struct signal_frame *frame = &g_array_index(frames, struct signal_frame, i);
		uint64_t pc = rewrite->redirect(rewrite, frame->pc);
		if (pc != frame->pc)
			target_store(lane->thread, frame->pc_address, &pc, sizeof(pc));
	}
	return true;
}

static bool hold(struct space *space, enum space_state began_in, struct rewrite *rewrite,
		 GError **error)
{
	if (!space_hold(space, error))
		return false;
	if (space->state != began_in)
		return fail_with(error, ERROR_GONE, "%s has been let go", space->name);
	for (size_t i = 0; i < space->lanes->len; i++)
		if (!redirect_lane(space->lanes->pdata[i], rewrite))
			return fail_with(error, ERROR_FAILED,
					 "a thread cannot be moved out of a probe");
	return true;
}

bool rewrite_hold(struct space *space, struct rewrite *rewrite, GError **error)
{
	return hold(space, space->state, rewrite, error);
}

static bool write_batch(struct space *space, enum space_state began_in, struct rewrite *rewrite,
			const GArray *runs, GError **error)
{
	bool written = hold(space, began_in, rewrite, error);
	for (size_t i = 0; written && i < runs->len; i++) {
		const struct run *run = &g_array_index(runs, struct run, i);
		const struct target_process *process = space_process(space);
		if (is_still_there(process, run))
			written = target_write(process, run->address, run->bytes, run->size, error);
		else if (!rewrite->lenient)
			written = fail_with(error, ERROR_GONE, "its code has been unmapped");
	}
	space_resume(space);
	return written;
}

bool rewrite_text(struct space *space, struct rewrite *rewrite, GError **error)
{
	enum space_state began_in = space->state;
	g_autofree uint8_t *buffer = g_malloc(BATCH_BYTES + 2 * PAGE_BYTES);
	for (size_t next = 0; next < rewrite->changes->len;) {
		g_autoptr(GArray) runs = next_batch(rewrite, &next, buffer);
		size_t bytes = 0;
		for (size_t i = 0; i < runs->len; i++) {
			struct run *run = &g_array_index(runs, struct run, i);
			if (!prepare_run(space, rewrite, run, error))
				return false;
			bytes += run->size;
		}
		if (bytes && !write_batch(space, began_in, rewrite, runs, error))
			return false;
	}
	return true;
}
