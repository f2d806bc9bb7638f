#include "base/parallel.h"

#include <sched.h>
#include <stdatomic.h>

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

static size_t other_cpus(void)
{
	cpu_set_t set;
	return sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) - 1 : MOST_HELPERS;
}

void parallel_run(size_t count, size_t helpers, void (*work)(void *context, size_t index),
		  void *context)
{
	struct job job = { .work = work, .context = context, .count = count };
	GThread *threads[MOST_HELPERS];
	size_t cpus = helpers ? other_cpus() : 0;
	helpers = MIN(MIN(helpers, cpus), MOST_HELPERS);
	for (size_t i = 0; i < helpers; i++)
		threads[i] = g_thread_try_new("rearview-work", run_job, &job, NULL);
	run_job(&job);
	for (size_t i = 0; i < helpers; i++) {
		if (threads[i])
			g_thread_join(threads[i]);
	}
}

struct fallible_job {
	bool (*work)(void *context, size_t index, GError **error);
	void *context;
	atomic_bool failed;
	GError **error;
};

static void try_one(void *data, size_t index)
{
	struct fallible_job *job = data;
	g_autoptr(GError) error = NULL;
	if (!job->failed && !job->work(job->context, index, &error) &&
	    !atomic_exchange(&job->failed, true))
		g_propagate_error(job->error, g_steal_pointer(&error));
}

bool parallel_try(size_t count, size_t helpers,
		  bool (*work)(void *context, size_t index, GError **error), void *context,
		  GError **error)
{
	struct fallible_job job = { .work = work, .context = context, .error = error };
	parallel_run(count, helpers, try_one, &job);
	return !job.failed;
}
