// One thread's ring and record, from its start to its end.
#pragma once

#include "calls/live/engine.h"

// Becomes the thread's data.
struct lane *lane_new(struct space *space, struct target_thread *thread);
// Takes it from its space, and keeps its history among the engine's ended lanes.
void lane_end(struct lane *lane);
// Takes the oldest of those away. Free it with lane_free().
struct lane *lane_pop_ended(struct engine *engine);
void lane_free(struct lane *lane);
// Its record so far, as of an ended lane, which any thread may read.
struct lane *lane_copy(const struct lane *lane);

// These need the thread stopped.

bool lane_set_gs(struct lane *lane, uint64_t address);
// Points GS at `ring`, or if that is NULL at the scratch ring.
bool lane_give_ring(struct lane *lane, struct ring *ring);
// Notes the extent of the stack that the thread is on. `maps` may be NULL for a new thread.
void lane_find_stack(struct lane *lane, const GArray *maps);
// Its record begins now, with the frames that are on its stack if `in_progress`. The user hears
// of one that goes unrecorded for want of memory.
void lane_start(struct lane *lane, bool in_progress);
// Unwinds the stack into `frames`.
void lane_capture_frames(struct lane *lane);
// Brings the thread out of a trampoline if it is in one, and updates `registers`.
enum image_outcome lane_leave_probe(struct lane *lane, struct user_regs_struct *registers);
// Writes a mark to the ring. The thread must not be within a probe.
void lane_mark(struct lane *lane, uint32_t site);

// These work while it runs.

// The instruction of the text for which one in a trampoline stands; any other `pc` as it is.
uint64_t lane_original_pc(const struct lane *lane, uint64_t pc);
// Whether `frames` no longer tell what is under the calls that the ring holds.
bool lane_needs_frames(const struct lane *lane);
void lane_read_name(struct lane *lane);
void lane_note_stop(struct lane *lane, uint64_t from_ticks, uint64_t to_ticks);
// Lets a lossless ring fill up again from `wanted_position`.
void lane_open_ring(struct lane *lane);
void lane_stop_waiting(struct lane *lane);
// Fills `history` with the wanted slots that have not been overwritten.
void lane_copy_history(struct lane *lane);
void lane_drop_history(struct lane *lane);
