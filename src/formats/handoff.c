#include "formats/handoff.h"

#include <signal.h>
#include <stdint.h>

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
	handoff_finish(handoff, NULL);
	for (size_t i = 0; i < BLOCKS; i++)
		g_free(handoff->blocks[i].data);
	g_clear_error(&handoff->error);
	g_mutex_clear(&handoff->lock);
	g_cond_clear(&handoff->changed);
	g_free(handoff);
}

static bool check(const struct handoff *handoff, GError **error)
{
	if (handoff->error)
		g_propagate_error(error, g_error_copy(handoff->error));
	return !handoff->error;
}

bool handoff_reclaim(struct handoff *handoff, struct block *block, GError **error)
{
	g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&handoff->lock);
	while (!handoff->error && handoff->sent - handoff->done == BLOCKS)
		g_cond_wait(&handoff->changed, &handoff->lock);
	if (!check(handoff, error))
		return false;
	*block = handoff->blocks[handoff->sent % BLOCKS];
	handoff->blocks[handoff->sent % BLOCKS] = (struct block){ 0 };
	return true;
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

void handoff_send(struct handoff *handoff, struct block block)
{
	if (!handoff->sent)
		start_thread(handoff);
	g_mutex_lock(&handoff->lock);
	handoff->blocks[handoff->sent++ % BLOCKS] = block;
	g_cond_signal(&handoff->changed);
	g_mutex_unlock(&handoff->lock);
	// At the limit on processes there is no thread to be had.
	if (!handoff->thread) {
		handoff->ending = true;
		work_on_blocks(handoff);
	}
}

bool handoff_finish(struct handoff *handoff, GError **error)
{
	g_mutex_lock(&handoff->lock);
	handoff->ending = true;
	g_cond_signal(&handoff->changed);
	g_mutex_unlock(&handoff->lock);
	g_clear_pointer(&handoff->thread, g_thread_join);
	return check(handoff, error);
}
