// One thread's spans, held back until all of them are known.
//
// A record of branches begins in the middle of a stack, and shows each caller only when it is
// returned to. Its span must still come first. So spans wait here, 16 bytes for each end, and
// move to a temporary file once there are many.
#pragma once

#include "base/clock.h"
#include "trace/sink.h"

// The room that all timelines of a trace share.
struct step_spool {
	size_t memory_left;
	GPtrArray *slabs; // Of GBytes, which hold the pages that are in memory.
	char *unused; // The rest of the last slab.
	size_t unused_bytes;
	int fd;
	uint64_t file_size;
	GError *error; // The first failure of the file.
};

void step_spool_init(struct step_spool *spool, size_t memory);
// After the last timeline.
void step_spool_clear(struct step_spool *spool);

enum step_kind {
	STEP_BEGIN = EVENT_BEGIN,
	STEP_END = EVENT_END,
	STEP_BIRTH, // A stack starts; `id` is the index of its first root.
	STEP_LOSS, // These two last until the next birth; `id` names the reason.
	STEP_ERROR,
	STEP_FREQUENCY,
};

struct timeline_step {
	uint64_t time_ns; // Until its batch is settled: its moment, 0 if that was timed.
	uint32_t id;
	uint8_t kind;
	uint8_t flags;
};

// A frame that was already there at its stack's birth.
struct root {
	uint32_t callee;
	uint8_t flags;
};

struct timeline {
	struct step_spool *spool;
	GArray *pages; // Steps that have been put aside.
	GArray *roots; // For each birth in turn, innermost first, up to a NO_CALLEE.
	struct timeline_step *steps;
	size_t count, capacity;
	// The steps from `batch` on share the reading `now_ns`, and happened in `moments` untimed
	// moments, before the next reading at most `window_ns` later.
	size_t batch;
	uint64_t now_ns, window_ns;
	uint32_t moments;
	uint32_t moment; // Of the branch in hand; UINT32_MAX until it adds a step.
};

void timeline_init(struct timeline *timeline, struct step_spool *spool);
void timeline_clear(struct timeline *timeline);

// Spreads the waiting steps evenly over the time up to `time_ns`, which becomes the present.
void timeline_settle(struct timeline *timeline, uint64_t time_ns);
void timeline_grow(struct timeline *timeline);

// Comes before the steps of each branch. Time never goes back.
static inline void timeline_advance(struct timeline *timeline, uint64_t time_ns, bool timed)
{
	timeline->moment = UINT32_MAX;
	if (time_ns > timeline->now_ns) {
		timeline_settle(timeline, time_ns);
		timeline->moment = timed ? 0 : UINT32_MAX;
	}
}

static inline void timeline_add(struct timeline *timeline, enum step_kind kind, uint32_t id,
				uint8_t flags)
{
	if (G_UNLIKELY(timeline->count == timeline->capacity))
		timeline_grow(timeline);
	// Without a jump, which could not be predicted: the count is the lower if it is needed.
	timeline->moments += timeline->moment == UINT32_MAX;
	timeline->moment = MIN(timeline->moment, timeline->moments);
	timeline->steps[timeline->count++] =
		(struct timeline_step){ timeline->moment, id, kind, flags };
}

// Starts a stack. Returns the index in `roots` that its innermost root will have.
uint32_t timeline_add_birth(struct timeline *timeline);
// Adds a root around all others of the latest birth.
void timeline_add_root(struct timeline *timeline, uint32_t callee, uint8_t flags);

// `functions` and `scale` turn callees and the branches' times into the trace's.
bool timeline_emit(struct timeline *timeline, uint32_t thread, const uint32_t *functions,
		   const struct clock_scale *scale, struct emitter *out, GError **error);

// Moments before the trace's start become its start.
static inline uint64_t trace_time_of(const struct clock_scale *scale, uint64_t time_ns)
{
	int64_t scaled = clock_scale_ns(scale, time_ns);
	return MAX(scaled, 0);
}
