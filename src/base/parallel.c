#include "base/parallel.h"

#include <glib.h>

enum {
	MOST_HELPERS = 16
};

struct job {
	void (*work)(void *context, size_t index);
	void *context;
	size_t count;
	_Atomic size_t next;
};

static void *run_job(void *data)
{
	struct job *job = data;
	for (size_t index; (index = job->next++) < job->count;)
		job->work(job->context, index);
	return NULL;
}

void parallel_run(size_t count, size_t helpers, void (*work)(void *context, size_t index),
		  void *context)
{
	struct job job = { .work = work, .context = context, .count = count };
	GThread *threads[MOST_HELPERS];
	helpers = MIN(helpers, MOST_HELPERS);
	helpers = MIN(helpers, g_get_num_processors() - 1);
	for (size_t i = 0; i < helpers; i++)
		threads[i] = g_thread_try_new("rearview-work", run_job, &job, NULL);
	run_job(&job);
	for (size_t i = 0; i < helpers; i++) {
		if (threads[i])
			g_thread_join(threads[i]);
	}
}
