// The state of a live recording of calls, which the files of this folder share.
//
// A space is an address space: its modules, their patches and its rings. A lane is one thread's
// life in one space, with its ring. follow.c makes both as ptrace reports births, execs and
// deaths. Any poll may end lanes, so code that polls holds on to none; a space stays, perhaps
// empty, until the source's operation ends.
#pragma once

#include "base/clock.h"
#include "calls/journal.h"
#include "calls/live/arena.h"
#include "calls/live/patch.h"

struct engine {
	struct target_client client;
	const struct source_options *options;
	struct source_host *host;
	struct target *target;
	struct catalog *catalog;
	struct lookout *lookout;
	struct pool *pool;
	struct unwinder *unwinder;
	struct clock_pair first_pair;
	struct clock_scale scale; // Up to the last poll.

	double call_cost_ns; // What the probes add to a call.

	GPtrArray *spaces;
	GQueue ended_lanes; // With their history, oldest first.
	uint64_t ended_bytes;
	uint64_t forgotten_lanes; // Ended ones that there was no room to keep.
	struct ring_shape shortest; // Of the ring that reached back the least in the last snapshot.
	uint32_t next_serial;
	json_t *dropped; // {name, module, reason, time_ns} for each function that lost its probes.
	GHashTable *said; // The keys of engine_notice(), and one for each of `dropped`.
	GHashTable *kept; // The answers of kept_in_unit().
	bool polling, releasing;
};

enum space_state {
	SPACE_FOUND, // It runs, and has nothing of this recording's yet.
	SPACE_EXECED, // These two wait for their one thread to halt.
	SPACE_FORKED,
	SPACE_LIVE, // It has rings, or in a recording of stacks alone, needs none.
	SPACE_LEFT, // It is being let go.
};

struct space {
	struct engine *engine;
	enum space_state state;
	GPtrArray *lanes;
	GPtrArray *patches;
	struct arena *arena;
	uint64_t scratch; // A ring header that is safe to write; after a fork, the parent's.
	uint64_t most_ring_bytes;
	const GArray *maps; // Only while the threads that it was found with first halt.
	char name[16];
	bool changing; // Modules are being patched or restored. In a fork: the parent's were.
	bool in_loader; // Its only thread waits in the loader's probe.
	bool excluded; // By --no-children.
	bool lacks_tsc; // It has forbidden itself to read the clock that probes use.
	bool debugger; // Its children must be free for it to trace.
	uint64_t warming_until_ns;
	struct budget *budget;
};

// A copy of a ring's slots, oldest first.
struct history {
	GBytes *bytes; // Own the slots.
	const struct ring_slot *slots;
	size_t count;
	uint64_t position; // Of the first.
	uint64_t end_ticks;
};

struct lane {
	struct space *space; // These three are NULL once it has ended.
	struct target_thread *thread;
	struct ring *ring; // NULL, too, if it has none yet or writes to the scratch ring.
	struct journal_lane about;
	uint64_t ring_bytes;
	struct ring_shape shape; // Of its ring, once it has started.
	bool excluded; // It is not to be recorded.
	bool foreign; // Of a child that is not to be traced, but shares the space until its exec.
	bool in_vfork; // Its parent waits for that.
	bool has_gs, started;
	bool announced; // The lossless journal has its start.
	bool inherits_frames; // Its first frames are calls that its parent made.
	bool wants_start, wants_frames; // At its next halt.

	uint64_t start_ticks;
	uint64_t start_position;
	uint64_t wanted_position; // Slots before this are saved, or older than the start.
	uint64_t watch_position; // Watch slots before this have been reported.
	uint64_t budget_position;
	uint64_t drain_round;
	GArray *frames; // Of struct journal_frame, outermost first: the stack at `frames_position`.
	uint64_t frames_position;
	GArray *stops; // Of struct journal_stop.
	GBytes *drops; // Of struct journal_drop, or NULL. Shared with other lanes.
	struct history history;
};

static inline bool engine_is_lossless(const struct engine *engine)
{
	return engine->options->full_directory != NULL;
}

// Acts on stops, waiting up to `timeout_ns` for one. Does nothing within a callback.
void engine_poll(struct engine *engine, uint64_t timeout_ns);

// Tells the user, once for each `key`.
void engine_notice(struct engine *engine, const char *key, const char *format, ...)
	G_GNUC_PRINTF(3, 4);

// For JOURNAL_NOTES.
json_t *engine_notes(const struct engine *engine);

// The lanes of all spaces, as they are now.
GPtrArray *engine_lanes(const struct engine *engine);
