#include "formats/write_behind.h"

#include <signal.h>
#include <stdint.h>

enum {
	BLOCKS = 4
};

struct write_behind {
	struct outfile *file;
	GThread *thread;
	GMutex lock;
	GCond changed;
	struct block blocks[BLOCKS]; // A ring.
	uint64_t sent, written;
	bool ending;
	GError *error;
};

static void *write_blocks(void *data)
{
	struct write_behind *behind = data;
	g_mutex_lock(&behind->lock);
	while (!behind->error && (behind->written < behind->sent || !behind->ending)) {
		if (behind->written == behind->sent) {
			g_cond_wait(&behind->changed, &behind->lock);
			continue;
		}
		struct block block = behind->blocks[behind->written % BLOCKS];
		GError *error = NULL;
		g_mutex_unlock(&behind->lock);
		outfile_write(behind->file, block.data, block.size, &error);
		g_mutex_lock(&behind->lock);
		behind->error = error;
		behind->written++;
		g_cond_signal(&behind->changed);
	}
	g_mutex_unlock(&behind->lock);
	return NULL;
}

struct write_behind *write_behind_new(struct outfile *file)
{
	struct write_behind *behind = g_new0(struct write_behind, 1);
	behind->file = file;
	g_mutex_init(&behind->lock);
	g_cond_init(&behind->changed);
	return behind;
}

void write_behind_free(struct write_behind *behind)
{
	if (!behind)
		return;
	write_behind_finish(behind, NULL);
	for (size_t i = 0; i < BLOCKS; i++)
		g_free(behind->blocks[i].data);
	g_clear_error(&behind->error);
	g_mutex_clear(&behind->lock);
	g_cond_clear(&behind->changed);
	g_free(behind);
}

static bool check(const struct write_behind *behind, GError **error)
{
	if (behind->error)
		g_propagate_error(error, g_error_copy(behind->error));
	return !behind->error;
}

bool write_behind_reclaim(struct write_behind *behind, struct block *block, GError **error)
{
	g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&behind->lock);
	while (!behind->error && behind->sent - behind->written == BLOCKS)
		g_cond_wait(&behind->changed, &behind->lock);
	if (!check(behind, error))
		return false;
	*block = behind->blocks[behind->sent % BLOCKS];
	behind->blocks[behind->sent % BLOCKS] = (struct block){ 0 };
	return true;
}

// Signals are for the threads that expect them.
static void start_thread(struct write_behind *behind)
{
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	behind->thread = g_thread_try_new("rearview-write", write_blocks, behind, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void write_behind_send(struct write_behind *behind, struct block block)
{
	if (!behind->sent)
		start_thread(behind);
	g_mutex_lock(&behind->lock);
	behind->blocks[behind->sent++ % BLOCKS] = block;
	g_cond_signal(&behind->changed);
	g_mutex_unlock(&behind->lock);
	// At the limit on processes there is no thread to be had.
	if (!behind->thread) {
		behind->ending = true;
		write_blocks(behind);
	}
}

bool write_behind_finish(struct write_behind *behind, GError **error)
{
	g_mutex_lock(&behind->lock);
	behind->ending = true;
	g_cond_signal(&behind->changed);
	g_mutex_unlock(&behind->lock);
	g_clear_pointer(&behind->thread, g_thread_join);
	return check(behind, error);
}
