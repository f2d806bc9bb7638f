#include "analysis/conveyor.h"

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

struct conveyor {
	conveyor_work *work;
	void *context;
	uint64_t added;
	GThread *thread;
	struct chunk *chunks;
	GMutex lock; // Of what follows.
	GCond changed;
	uint64_t filled, done; // Chunks. The one after those filled is the caller's.
	bool ending;
};

struct conveyor *conveyor_new(conveyor_work *work, void *context)
{
	struct conveyor *conveyor = g_new0(struct conveyor, 1);
	conveyor->work = work;
	conveyor->context = context;
	g_mutex_init(&conveyor->lock);
	g_cond_init(&conveyor->changed);
	return conveyor;
}

// Like g_cond_wait(), but first offers the core to others for a while. The other side is rarely
// long, and a core that has gone to sleep is slow to wake.
static void await_change(struct conveyor *conveyor)
{
	uint64_t before = conveyor->filled + conveyor->done;
	for (int64_t until_us = g_get_monotonic_time() + PATIENCE_US;
	     conveyor->filled + conveyor->done == before && !conveyor->ending;) {
		if (g_get_monotonic_time() >= until_us) {
			g_cond_wait(&conveyor->changed, &conveyor->lock);
			return;
		}
		g_mutex_unlock(&conveyor->lock);
		sched_yield();
		g_mutex_lock(&conveyor->lock);
	}
}

static void *work_on_chunks(void *data)
{
	struct conveyor *conveyor = data;
	g_mutex_lock(&conveyor->lock);
	while (!conveyor->ending) {
		if (conveyor->done == conveyor->filled) {
			await_change(conveyor);
			continue;
		}
		struct chunk *chunk = &conveyor->chunks[conveyor->done % CHUNKS];
		g_mutex_unlock(&conveyor->lock);
		conveyor->work(conveyor->context, chunk->events, chunk->count);
		chunk->count = 0;
		g_mutex_lock(&conveyor->lock);
		// Either side is woken for half of the chunks at once, since waking is dear.
		if (conveyor->filled - ++conveyor->done == CHUNKS / 2 ||
		    conveyor->filled == conveyor->done)
			g_cond_signal(&conveyor->changed);
	}
	g_mutex_unlock(&conveyor->lock);
	return NULL;
}

void conveyor_free(struct conveyor *conveyor)
{
	if (!conveyor)
		return;
	if (conveyor->thread) {
		g_mutex_lock(&conveyor->lock);
		conveyor->ending = true;
		g_cond_signal(&conveyor->changed);
		g_mutex_unlock(&conveyor->lock);
		g_thread_join(conveyor->thread);
	}
	g_mutex_clear(&conveyor->lock);
	g_cond_clear(&conveyor->changed);
	g_free(conveyor->chunks);
	g_free(conveyor);
}

// Passes on the caller's chunk, and waits until no more than `most` are left to work on.
static void pass_on(struct conveyor *conveyor, size_t most)
{
	g_mutex_lock(&conveyor->lock);
	if (++conveyor->filled - conveyor->done >= MIN(most, CHUNKS / 2))
		g_cond_signal(&conveyor->changed);
	while (conveyor->filled - conveyor->done > most)
		await_change(conveyor);
	g_mutex_unlock(&conveyor->lock);
}

void conveyor_add(struct conveyor *conveyor, const struct event *events, size_t count)
{
	if (!conveyor->chunks && (conveyor->added += count) > DIRECT_EVENTS) {
		conveyor->chunks = g_new0(struct chunk, CHUNKS);
		if (g_get_num_processors() > 1)
			conveyor->thread =
				g_thread_try_new("analysis", work_on_chunks, conveyor, NULL);
	}
	if (!conveyor->chunks || !conveyor->thread) {
		conveyor->work(conveyor->context, events, count);
		return;
	}
	for (size_t taken; count; events += taken, count -= taken) {
		struct chunk *chunk = &conveyor->chunks[conveyor->filled % CHUNKS];
		taken = MIN(count, CHUNK_EVENTS - chunk->count);
		memcpy(chunk->events + chunk->count, events, taken * sizeof(*events));
		chunk->count += taken;
		if (chunk->count == CHUNK_EVENTS)
			pass_on(conveyor, CHUNKS - 1);
	}
}

void conveyor_wait(struct conveyor *conveyor)
{
	if (conveyor->thread)
		pass_on(conveyor, 0);
}
