// The times that triggers fired, as far as they are worth keeping, and when a snapshot is due.
#pragma once

#include "record/triggers.h"
#include "source/source.h"

enum hit_kind {
	HIT_CALL,
	HIT_SLOW,
	HIT_STUCK,
	HIT_INTERVAL,
	HIT_SIGNAL,
	HIT_MANUAL,
};

struct hit {
	enum hit_kind kind;
	const struct trigger *trigger; // NULL if manual.
	pid_t pid, tid;
	pid_t end_tid; // Of an interval.
	uint64_t time_ns; // When it began.
	uint64_t duration_ns;
	bool at_least; // One of its ends was not seen.
	const char *callee; // The longest tail call of a slow call, if that matters.
	bool has_args;
	uint64_t args[WATCH_ARGS];
	uint64_t due_ns; // When to take its snapshot.
	uint32_t snapshot; // The number of that snapshot, from 1; 0 until it is taken.
	// If some ring no longer held its start: how much is missing, and what size would do.
	uint64_t missed_ns, ring_bytes_needed;
	struct ring_advice advice;
};

typedef struct hits {
	const struct triggers *triggers;
	GPtrArray *list; // Of struct hit.
	size_t ranked; // How many of them compete for --slowest.
	uint64_t floor_ns; // A duration must exceed this to be worth hits_add().
} hits_t;

void hits_init(struct hits *hits, const struct triggers *triggers);
void hits_clear(struct hits *hits);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(hits_t, hits_clear)

// Whether a hit that does not compete for --slowest would be kept.
static inline bool hits_has_room(const struct hits *hits)
{
	return hits->list->len - hits->ranked < hits->triggers->most_hits;
}

// Returns the copy that is kept, or NULL. One that competes for --slowest lasts until the next.
struct hit *hits_add(struct hits *hits, const struct hit *hit);

// When the next snapshot should be taken; UINT64_MAX if no hit waits for one.
uint64_t hits_due_ns(const struct hits *hits);
// Whether all the hits that were asked for have come, and are due by `now_ns` or saved.
bool hits_complete(const struct hits *hits, uint64_t now_ns);

// An element of the `hits` note, with times on the recording's clock.
json_t *hit_json(const struct hit *hit, const struct triggers *triggers);
// "handle took 5 ms", from such an element.
char *hit_describe(const json_t *hit);
