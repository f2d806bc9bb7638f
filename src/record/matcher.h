// Applies triggers to watch events: pairs entries with exits and the ends of intervals, keeps the
// statistics of all of them, and adds hits. It reads no clock and makes no system call.
#pragma once

#include "base/clock.h"
#include "record/hits.h"

// A call trigger's snapshot waits this long for the call to return.
#define CALL_TAIL_NS (10 * NS_PER_MS)
// A slow call is worth more when it is seen whole, so it is stuck only this long after it is slow.
#define STUCK_GRACE_NS NS_PER_S

// Whether a call whose exit was never reported is really still in progress.
typedef bool call_check(void *data, pid_t tid, uint32_t stack, uint64_t entry_ns);

typedef struct matcher matcher_t;

// `hits`, with its triggers, outlives the matcher.
struct matcher *matcher_new(struct hits *hits, call_check *is_open, void *data);
void matcher_free(struct matcher *matcher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(matcher_t, matcher_free)

// As in struct source_host.
void matcher_event(struct matcher *matcher, const struct watch_event *event);
size_t matcher_calls(struct matcher *matcher, uint32_t watch, pid_t tid, uint32_t stack,
		     const uint64_t *durations_ns, size_t count);
void matcher_reset(struct matcher *matcher, pid_t tid, uint64_t lost);
void matcher_signal(struct matcher *matcher, pid_t pid, pid_t tid, int number, uint64_t time_ns);

// Says that every event before `now_ns` has come. Returns when to say so again at the latest.
uint64_t matcher_advance(struct matcher *matcher, uint64_t now_ns);
// The same for the last time: every call that is over its threshold by now is stuck.
void matcher_finish(struct matcher *matcher, uint64_t now_ns);

// The `watched` note.
json_t *matcher_statistics(const struct matcher *matcher);
