// The latest state records, in a ring, or all of them in a file.
#pragma once

#include "base/text.h"
#include "sched/state_log.h"
#include "sched/tasks.h"

struct state_history {
	struct state_record *records;
	size_t capacity; // A power of two.
	uint64_t count; // Ever added.
	uint64_t mapped; // While the ring first fills: how many records have their pages.
	uint64_t start_ns, now_ns;
	uint64_t loss_ns; // Until when events were last lost.
	bool keeps_all;
	uint64_t written; // Of `count`, if it keeps all.
	int fd;
	GError *error; // Of a write that failed.
};

// With a `full_directory` every record goes there, and the ring is only a buffer.
bool state_history_init(struct state_history *history, size_t bytes, const char *full_directory,
			GError **error);
void state_history_clear(struct state_history *history);

// The rare parts of what follows.
void state_history_map_more(struct state_history *history);
void state_history_flush(struct state_history *history, uint64_t end);

// A new record, all zeroes but for its time, to be filled in before the next call.
static inline struct state_record *state_history_add(struct state_history *history,
						     uint64_t time_ns)
{
	if (G_UNLIKELY(history->count == history->mapped))
		state_history_map_more(history);
	// The newer half stays, to leave room for state_history_insert().
	if (G_UNLIKELY(history->keeps_all &&
		       history->count - history->written == history->capacity))
		state_history_flush(history, history->count - history->capacity / 2);
	struct state_record *record = &history->records[history->count++ & (history->capacity - 1)];
	memset(record, 0, sizeof(*record));
	record->time_ns = history->now_ns = MAX(history->now_ns, time_ns);
	return record;
}

// Adds a record in the place of its time, or as far back as the ring still allows.
void state_history_insert(struct state_history *history, struct state_record record);

// From when on nothing has been overwritten.
uint64_t state_history_reach_ns(const struct state_history *history);

// Writes the records of that time, as far as it has them. Returns the content of `states.json`
// with no throttles yet.
json_t *state_history_save(struct state_history *history, struct tasks *tasks,
			   const char *directory, uint64_t from_ns, uint64_t to_ns,
			   bool main_thread, GError **error);
