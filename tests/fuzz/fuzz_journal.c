// The journal of the calls source, and through it whatever a program may write to its rings.
#include "fuzz.h"

#include "calls/choice.h"
#include "calls/first_frames.h"
#include "calls/replay/replay.h"

static void decode(const uint8_t *data, size_t size, bool in_order)
{
	fuzz_save(JOURNAL_FILE, data, size);
	const char *folder = fuzz_folder();
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	g_autoptr(json_t) extra = json_pack("{sb}", "in-order", in_order);
	struct snapshot snapshots[] = { { .directory = folder }, { .directory = folder } };
	replay_calls(&(struct decode_job){ .snapshots = snapshots,
					   .snapshot_count = 2 - in_order,
					   .extra = extra,
					   .out = out },
		     NULL);
}

static bool is_odd(const void *unused, uint32_t id)
{
	return id % 2;
}

// What the keeper itself does with a ring's contents.
static void examine_slots(const uint8_t *data, size_t size)
{
	g_autofree struct ring_slot *slots = g_memdup2(data, size);
	size_t count = size / sizeof(*slots);
	g_array_unref(first_frames_find(&(struct journal_lane){ .stack_bytes = 1 << 30 }, slots,
					count, NULL, 0));
	g_autoptr(choice_t) choice = choice_new(256);
	if (count)
		choice_count(choice, slots, count, 1);
	bool enough;
	g_array_unref(choice_make(choice, 2, is_odd, NULL, &enough));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	decode(data, size, size / 8 % 2);
	examine_slots(data, size);
	return 0;
}
