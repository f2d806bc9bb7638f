#include "analysis/relay.h"

#include <glib.h>
#include <sched.h>
#include <string.h>

enum {
	DIRECT_EVENTS = 1 << 15,
	CHUNK_EVENTS = 1 << 12,
	CHUNKS = 8,
	PATIENCE_US = 500,
};

struct chunk {
	size_t count;
	struct event events[CHUNK_EVENTS];
};

struct relay {
	relay_work *work;
	void *context;
	uint64_t added;
	GThread *thread;
	struct chunk *chunks;
	GMutex lock; // Of what follows.
	GCond changed;
	uint64_t filled, done; // Chunks. The one after those filled is the caller's.
	bool ending;
};

struct relay *relay_new(relay_work *work, void *context)
{
	struct relay *relay = g_new0(struct relay, 1);
	relay->work = work;
	relay->context = context;
	g_mutex_init(&relay->lock);
	g_cond_init(&relay->changed);
	return relay;
}

// Like g_cond_wait(), but first offers the core to others for a while. The other side is rarely
// long, and a core that has gone to sleep is slow to wake.
static void await_change(struct relay *relay)
{
	uint64_t before = relay->filled + relay->done;
	for (int64_t until_us = g_get_monotonic_time() + PATIENCE_US;
	     relay->filled + relay->done == before && !relay->ending;) {
		if (g_get_monotonic_time() >= until_us) {
			g_cond_wait(&relay->changed, &relay->lock);
			return;
		}
		g_mutex_unlock(&relay->lock);
		sched_yield();
		g_mutex_lock(&relay->lock);
	}
}

static void *work_on_chunks(void *data)
{
	struct relay *relay = data;
	g_mutex_lock(&relay->lock);
	while (!relay->ending) {
		if (relay->done == relay->filled) {
			await_change(relay);
			continue;
		}
		struct chunk *chunk = &relay->chunks[relay->done % CHUNKS];
		g_mutex_unlock(&relay->lock);
		relay->work(relay->context, chunk->events, chunk->count);
		chunk->count = 0;
		g_mutex_lock(&relay->lock);
		// Either side is woken for half of the chunks at once, since waking is dear.
		if (relay->filled - ++relay->done == CHUNKS / 2 || relay->filled == relay->done)
			g_cond_signal(&relay->changed);
	}
	g_mutex_unlock(&relay->lock);
	return NULL;
}

void relay_free(struct relay *relay)
{
	if (!relay)
		return;
	if (relay->thread) {
		g_mutex_lock(&relay->lock);
		relay->ending = true;
		g_cond_signal(&relay->changed);
		g_mutex_unlock(&relay->lock);
		g_thread_join(relay->thread);
	}
	g_mutex_clear(&relay->lock);
	g_cond_clear(&relay->changed);
	g_free(relay->chunks);
	g_free(relay);
}

// Passes on the caller's chunk, and waits until no more than `most` are left to work on.
static void pass_on(struct relay *relay, size_t most)
{
	g_mutex_lock(&relay->lock);
	if (++relay->filled - relay->done >= MIN(most, CHUNKS / 2))
		g_cond_signal(&relay->changed);
	while (relay->filled - relay->done > most)
		await_change(relay);
	g_mutex_unlock(&relay->lock);
}

void relay_add(struct relay *relay, const struct event *events, size_t count)
{
	if (!relay->chunks && (relay->added += count) > DIRECT_EVENTS) {
		relay->chunks = g_new0(struct chunk, CHUNKS);
		if (g_get_num_processors() > 1)
			relay->thread = g_thread_try_new("analysis", work_on_chunks, relay, NULL);
	}
	if (!relay->chunks || !relay->thread) {
		relay->work(relay->context, events, count);
		return;
	}
	for (size_t taken; count; events += taken, count -= taken) {
		struct chunk *chunk = &relay->chunks[relay->filled % CHUNKS];
		taken = MIN(count, CHUNK_EVENTS - chunk->count);
		memcpy(chunk->events + chunk->count, events, taken * sizeof(*events));
		chunk->count += taken;
		if (chunk->count == CHUNK_EVENTS)
			pass_on(relay, CHUNKS - 1);
	}
}

void relay_wait(struct relay *relay)
{
	if (relay->thread)
		pass_on(relay, 0);
}
