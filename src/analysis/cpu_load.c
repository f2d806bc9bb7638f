#include "analysis/cpu_load.h"

enum {
	COUNT_AT_ONCE = 1 << 10
};

struct cpu_load *cpu_load_new(uint64_t from_ns, uint64_t to_ns)
{
	struct cpu_load *load = g_new0(struct cpu_load, 1);
	load->counted_ns = from_ns;
	load->to_ns = to_ns;
	load->oldest = 1;
	load->queue[0].cpu = NO_CPU;
	return load;
}

void cpu_load_free(struct cpu_load *load)
{
	g_free(load);
}

static void count(struct cpu_load *load, const struct cpu_change *changes, size_t count)
{
	uint64_t counted_ns = load->counted_ns, to_ns = load->to_ns;
	uint64_t wall_ns = 0, per_cpu_ns = 0, per_thread_ns = 0, idle_ns = 0;
	int64_t idle = load->idle, overloaded = load->overloaded, waiting = load->waiting;
	for (const struct cpu_change *change = changes; change < changes + count; change++) {
		uint64_t time_ns = MIN(MAX(change->time_ns, counted_ns), to_ns);
		uint64_t length = time_ns - counted_ns;
		counted_ns = time_ns;
		int64_t pairs = MIN(idle, overloaded);
		idle_ns += idle * length;
		wall_ns += (pairs > 0) * length;
		per_cpu_ns += pairs * length;
		per_thread_ns += MIN(idle, waiting) * length;

		// Without branches, which the order of a scheduler's events would defeat.
		int64_t old_queue = load->cpus[change->cpu].waiting,
			queue = old_queue + change->waiting;
		int32_t old_use = load->cpus[change->cpu].use;
		int32_t use = change->use == CPU_LOAD_SAME_USE ? old_use : change->use;
		load->cpus[change->cpu].waiting = queue;
		load->cpus[change->cpu].use = use;
		idle += ((use == CPU_IDLE) & !queue) - ((old_use == CPU_IDLE) & !old_queue);
		old_queue *= old_use == CPU_BUSY;
		queue *= use == CPU_BUSY;
		overloaded += (queue > 0) - (old_queue > 0);
		waiting += queue - old_queue;
	}
	load->counted_ns = counted_ns;
	load->idle = idle;
	load->overloaded = overloaded;
	load->waiting = waiting;
	load->totals.wall_ns += wall_ns;
	load->totals.per_cpu_ns += per_cpu_ns;
	load->totals.per_thread_ns += per_thread_ns;
	load->totals.idle_ns += idle_ns;
}

static void count_oldest(struct cpu_load *load, size_t most)
{
	size_t at = load->oldest % CPU_LOAD_QUEUE;
	most = MIN(most, CPU_LOAD_QUEUE - at);
	count(load, &load->queue[at], most);
	load->oldest += most;
}

void cpu_load_make_room(struct cpu_load *load)
{
	count_oldest(load, COUNT_AT_ONCE);
}

void cpu_load_revise(struct cpu_load *load, uint64_t ticket, uint16_t cpu, unsigned use,
		     int32_t waiting)
{
	if (ticket < load->oldest) {
		count(load, &(struct cpu_change){ 0, waiting, cpu, use }, 1);
		return;
	}
	struct cpu_change *change = &load->queue[ticket % CPU_LOAD_QUEUE];
	change->waiting += waiting;
	if (use != CPU_LOAD_SAME_USE)
		change->use = use;
}

struct cpu_load_totals cpu_load_finish(struct cpu_load *load, uint64_t end_ns)
{
	while (load->oldest <= load->newest)
		count_oldest(load, load->newest + 1 - load->oldest);
	count(load, &(struct cpu_change){ end_ns, 0, NO_CPU, CPU_LOAD_SAME_USE }, 1);
	return load->totals;
}
