// What the user asked to catch: the trigger options, parsed. matcher.h applies them.
#pragma once

#include "source/watch.h"

#define NO_WATCH UINT32_MAX
#define NO_DURATION UINT64_MAX

enum {
	DEFAULT_MAX_SNAPSHOTS = 100
};

struct trigger_options {
	char **specs; // NULL-terminated, or NULL. A picker's `?` has been replaced.
	uint64_t slower_than_ns; // Or NO_DURATION.
	const char *key; // Or NULL.
	bool multi_snapshot;
	int64_t max_snapshots, slowest; // 0 if not given.
};

enum trigger_kind {
	TRIGGER_CALL, // A thread comes to `begin`.
	TRIGGER_SLOW, // A call of `begin` lasts longer than the threshold.
	TRIGGER_INTERVAL, // So does the time from `begin` to `end`.
	TRIGGER_SIGNAL,
};

struct trigger {
	enum trigger_kind kind;
	char *text;
	uint32_t begin, end; // Indexes of watches.
	uint64_t threshold_ns; // With NO_DURATION it only measures.
	int key; // The index of the argument that pairs an interval's ends; -1 for the thread.
};

typedef struct triggers {
	struct trigger *list;
	size_t count;
	GPtrArray *watches; // Of struct watch.
	size_t most_hits; // Recording ends after this many, unless `slowest` is set.
	size_t slowest; // How many of the slowest calls and intervals to keep, or 0.
} triggers_t;

// Fails with ERROR_USAGE.
struct triggers *triggers_new(const struct trigger_options *options, GError **error);
void triggers_free(struct triggers *triggers);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(triggers_t, triggers_free)

// The least time that makes a call worth a look; 0 if no trigger is about slow calls.
uint64_t triggers_slow_ns(const struct triggers *triggers);

// Whether some trigger needs none of these watches, a bit for each of the first 64.
bool triggers_work_without(const struct triggers *triggers, uint64_t watches);

// A SPEC's parts, as text.
typedef struct spec_parts {
	char *begin;
	char *end; // NULL unless it is an interval.
	char *threshold; // Or NULL.
} spec_parts_t;

struct spec_parts spec_split(const char *spec);
char *spec_join(const struct spec_parts *parts);
void spec_parts_clear(struct spec_parts *parts);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(spec_parts_t, spec_parts_clear)
