#include "formats/handoff.h"

#include <signal.h>
#include <stdint.h>
#include <string.h>

#include "base/pages.h"

enum {
	BLOCKS = 4
};

struct handoff {
	handoff_fn *work;
	void *context;
	GThread *thread;
	GMutex lock;
	GCond changed;
	struct block blocks[BLOCKS]; // A ring.
	uint64_t sent, done;
	bool ending;
	GError *error;
};

void *block_room(struct block *block, size_t size)
{
	if (size > block->capacity - block->size) {
		struct block grown = { .size = block->size,
				       .capacity = (size_t)1
						   << g_bit_storage(block->size + size - 1) };
		grown.data = pages_new(grown.capacity);
		if (block->size)
			memcpy(grown.data, block->data, block->size);
		block_clear(block);
		*block = grown;
	}
	return (char *)block->data + block->size;
}

void block_clear(struct block *block)
{
	pages_free(block->data, block->capacity);
	*block = (struct block){ 0 };
}

static void *work_on_blocks(void *data)
{
	struct handoff *handoff = data;
	g_mutex_lock(&handoff->lock);
	while (!handoff->error && (handoff->done < handoff->sent || !handoff->ending)) {
		if (handoff->done == handoff->sent) {
			g_cond_wait(&handoff->changed, &handoff->lock);
			continue;
		}
		struct block block = handoff->blocks[handoff->done % BLOCKS];
		GError *error = NULL;
		g_mutex_unlock(&handoff->lock);
		handoff->work(handoff->context, block.data, block.size, &error);
		g_mutex_lock(&handoff->lock);
		handoff->error = error;
		handoff->done++;
		g_cond_signal(&handoff->changed);
	}
	g_mutex_unlock(&handoff->lock);
	return NULL;
}

struct handoff *handoff_new(handoff_fn *work, void *context)
{
	struct handoff *handoff = g_new0(struct handoff, 1);
	handoff->work = work;
	handoff->context = context;
	g_mutex_init(&handoff->lock);
	g_cond_init(&handoff->changed);
	return handoff;
}

void handoff_free(struct handoff *handoff)
{
	if (!handoff)
		return;
	g_mutex_lock(&handoff->lock);
	handoff->ending = true;
	g_cond_signal(&handoff->changed);
	g_mutex_unlock(&handoff->lock);
	g_clear_pointer(&handoff->thread, g_thread_join);
	for (size_t i = 0; i < BLOCKS; i++)
		block_clear(&handoff->blocks[i]);
	g_clear_error(&handoff->error);
	g_mutex_clear(&handoff->lock);
	g_cond_clear(&handoff->changed);
	g_free(handoff);
}

static bool await_done(struct handoff *handoff, uint64_t most_pending, GError **error)
{
	g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&handoff->lock);
	while (!handoff->error && handoff->sent - handoff->done > most_pending)
		g_cond_wait(&handoff->changed, &handoff->lock);
	if (handoff->error)
		g_propagate_error(error, g_error_copy(handoff->error));
	return !handoff->error;
}

// Signals are for the threads that expect them.
static void start_thread(struct handoff *handoff)
{
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	handoff->thread = g_thread_try_new("rearview-work", work_on_blocks, handoff, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool handoff_swap(struct handoff *handoff, struct block *block, GError **error)
{
	if (!await_done(handoff, BLOCKS - 1, error))
		return false;
	if (!handoff->sent)
		start_thread(handoff);
	struct block *place = &handoff->blocks[handoff->sent % BLOCKS], full = *block;
	*block = (struct block){ place->data, 0, place->capacity };
	*place = full;
	g_mutex_lock(&handoff->lock);
	handoff->sent++;
	g_cond_signal(&handoff->changed);
	g_mutex_unlock(&handoff->lock);
	// At the limit on processes there is no thread to be had.
	if (!handoff->thread) {
		handoff->ending = true;
		work_on_blocks(handoff);
	}
	return true;
}

bool handoff_refill(struct handoff *handoff, struct block *block, size_t capacity, GError **error)
{
	// At first there are no blocks to give back, so new ones go in.
	do {
		block_room(block, capacity);
		if (!handoff_swap(handoff, block, error))
			return false;
	} while (!block->data);
	return true;
}

bool handoff_wait(struct handoff *handoff, GError **error)
{
	return await_done(handoff, 0, error);
}
