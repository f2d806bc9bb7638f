#include "analysis/state_totals.h"

struct state_totals *state_totals_new(struct sched_range range)
{
	struct state_totals *totals = g_new0(struct state_totals, 1);
	totals->range = range;
	totals->wakeups = wakeups_new();
	totals->load = cpu_load_new(range.from_ns, range.to_ns);
	return totals;
}

void state_totals_free(struct state_totals *totals)
{
	if (!totals)
		return;
	for (size_t i = 0; i < totals->thread_count; i++)
		g_clear_pointer(&totals->threads[i].cpus, g_array_unref);
	g_free(totals->threads);
	wakeups_free(totals->wakeups);
	cpu_load_free(totals->load);
	g_free(totals);
}

void state_totals_reserve(struct state_totals *totals, size_t thread_count)
{
	if (thread_count <= totals->thread_count)
		return;
	totals->threads = g_renew(struct thread_totals, totals->threads, thread_count);
	while (totals->thread_count < thread_count)
		totals->threads[totals->thread_count++] = (struct thread_totals){ 0 };
}

void thread_totals_add_cpu(struct thread_totals *thread, uint16_t cpu)
{
	if (!thread->cpus)
		thread->cpus = g_array_new(false, false, sizeof(cpu));
	size_t at = 0;
	while (at < thread->cpus->len && g_array_index(thread->cpus, uint16_t, at) < cpu)
		at++;
	if (at == thread->cpus->len || g_array_index(thread->cpus, uint16_t, at) != cpu)
		g_array_insert_val(thread->cpus, at, cpu);
	thread->ran_on = cpu + 1;
}

void state_totals_add_latency(struct state_totals *totals, struct latency latency)
{
	struct thread_totals *thread = &totals->threads[latency.thread];
	if (!thread->latencies)
		thread->latencies = wakeups_latencies(totals->wakeups, latency.thread);
	latencies_add(thread->latencies, latency);
}

void state_totals_set_waker(struct state_totals *totals, uint32_t woken, uint32_t waker)
{
	totals->threads[woken].waker = waker;
	totals->threads[woken].waker_count = wakeups_count(totals->wakeups, waker, woken);
}
