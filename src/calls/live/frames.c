// The calls in progress on a stopped thread's stack.
#include <string.h>

#include "calls/live/lane.h"
#include "calls/live/space.h"
#include "symbols/unwind.h"

enum {
	COPIED_BYTES = 1 << 15, // More is read as the unwinder gets there.
	ENTRY_BYTES = 4, // An endbr64 may come before the entry's probe.
};

struct lane_target {
	struct unwind_target target;
	const struct lane *lane;
	uint8_t copy[COPIED_BYTES];
};

static struct module *module_at(struct unwind_target *target, uint64_t pc, uint64_t *bias)
{
	const struct patch *patch = space_patch_at(((struct lane_target *)target)->lane->space, pc);
	if (!patch || !range_has(patch->text, pc))
		return NULL;
	*bias = patch->bias;
	return patch->unit->module;
}

static void copy_from(struct lane_target *state, uint64_t address)
{
	state->target.stack_address = address;
	state->target.stack_size =
		target_load(state->lane->thread, address, state->copy, COPIED_BYTES);
}

static bool read_word(struct unwind_target *target, uint64_t address, uint64_t *word)
{
	struct lane_target *state = (struct lane_target *)target;
	copy_from(state, address);
	memcpy(word, state->copy, sizeof(*word));
	return target->stack_size >= sizeof(*word);
}

// Whether the thread is yet to run the probe at the start of the frame's function.
static bool is_at_entry(const struct unwind_frame *frame, const struct unit *unit, uint32_t id)
{
	return unit->plan && frame->sp + 8 == frame->cfa &&
	       frame->address - unit->functions[id - unit->first_id].address <= ENTRY_BYTES;
}

void lane_capture_frames(struct lane *lane)
{
	lane->wants_frames = false;
	struct user_regs_struct registers;
	if (!target_registers(lane->thread, &registers))
		return;
	lane_leave_probe(lane, &registers);
	registers.rip = lane_original_pc(lane, registers.rip);

	g_autofree struct lane_target *state = g_new(struct lane_target, 1);
	state->target = (struct unwind_target){ module_at, read_word, .stack = state->copy };
	state->lane = lane;
	struct unwind_registers start = unwind_registers_from_ptrace(&registers);
	g_autofree struct unwind_frame *found = NULL;
	size_t count = 0;
	for (size_t most = 256; most <= JOURNAL_MOST_FRAMES; most *= 16) {
		found = g_renew(struct unwind_frame, found, most);
		copy_from(state, registers.rsp);
		count = unwind(lane->space->engine->unwinder, &state->target, &start, found, most,
			       NULL);
		if (count < most)
			break;
	}

	g_array_set_size(lane->frames, 0);
	lane->frames_position = lane->ring ? ring_position(lane->ring) : 0;
	for (size_t i = count; i-- > 0;) {
		const struct patch *patch =
			found[i].module ? space_patch_at(lane->space, found[i].pc) : NULL;
		struct journal_frame frame = { .stack = found[i].cfa - 8 };
		if (patch && found[i].cfa && !found[i].signal_frame &&
		    unit_frame_id(patch->unit, found[i].address, &frame.function) &&
		    !(patch->dropped && patch->dropped[frame.function - patch->unit->first_id]) &&
		    !(i == 0 && is_at_entry(&found[i], patch->unit, frame.function)))
			g_array_append_val(lane->frames, frame);
	}
}
