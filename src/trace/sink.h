// Where events go. Producers write to an emitter, which hands them to a sink in batches.
#pragma once

#include "base/error.h"
#include "trace/event.h"
#include "trace/trace.h"

struct tape_deck;

// A consumer embeds this as its first member. Whoever made the sink finishes and frees it.
struct sink {
	bool (*consume)(struct sink *sink, const struct event *events, size_t count,
			GError **error);
};

enum {
	EMITTER_BATCH = 512
}; // Small enough to stay in the first-level cache.

// After the sink's first failure events are dropped, and emitter_flush() reports it. A long
// producer stops early by looking at `error`.
struct emitter {
	struct trace *trace;
	struct sink *sink;
	struct tape_deck *deck; // Of the sink, for a producer that can use it. Mostly NULL.
	GError *error;
	size_t count;
	struct event events[EMITTER_BATCH];
};

typedef struct emitter emitter_t;

struct emitter *emitter_new(struct trace *trace, struct sink *sink);
void emitter_free(struct emitter *emitter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(emitter_t, emitter_free)

// Hands over what is waiting. `error` may be NULL: the failure stays for the next call.
bool emitter_flush(struct emitter *emitter, GError **error);

// An instant's arguments need only last for this call.
static inline void emit(struct emitter *emitter, struct event event)
{
	emitter->events[emitter->count++] = event;
	if (G_UNLIKELY(emitter->count == EMITTER_BATCH ||
		       (event.kind == EVENT_INSTANT && event.arg_count)))
		emitter_flush(emitter, NULL);
}
