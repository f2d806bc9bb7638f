// Pairs the two ends of intervals by an argument, across the threads of a process.
//
// Threads report one after another, so an end may be heard of before its begin. Both wait here
// until everything up to their time has come, and are then taken in order.
#pragma once

#include "record/triggers.h"
#include "source/source.h"

// `trigger` is an index into the triggers.
typedef void pair_handler(void *data, size_t trigger, const struct watch_event *begin,
			  const struct watch_event *end);

struct key_pairs *key_pairs_new(const struct triggers *triggers, pair_handler *handle, void *data);
void key_pairs_free(struct key_pairs *pairs);

// Takes a begin or an end of a trigger that has a key.
void key_pairs_add(struct key_pairs *pairs, size_t trigger, const struct watch_event *event);
// Handles the pairs that ended before `now_ns`. Returns whether later events are waiting.
bool key_pairs_settle(struct key_pairs *pairs, uint64_t now_ns);
// After a loss: with an end and the next begin missing, two short intervals would pass for a long
// one. Returns how many waiting events this drops.
size_t key_pairs_forget(struct key_pairs *pairs);
