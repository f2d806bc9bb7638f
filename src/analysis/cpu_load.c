#include "analysis/cpu_load.h"

enum {
	COUNT_AT_ONCE = 1 << 10,
	SHORT_QUEUE = 8,
	LEAST_STREAK = 8, // Changes of one busy CPU in a row, after which more are likely.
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

static inline void add_time(struct cpu_load *load, uint64_t time_ns)
{
	time_ns = MIN(MAX(time_ns, load->counted_ns), load->to_ns);
	uint64_t length = time_ns - load->counted_ns;
	int64_t pairs = MIN(load->idle, load->overloaded);
	load->counted_ns = time_ns;
	load->totals.idle_ns += load->idle * length;
	load->totals.wall_ns += (pairs > 0) * length;
	load->totals.per_cpu_ns += pairs * length;
	load->totals.per_thread_ns += MIN(load->idle, load->waiting) * length;
}

// Without branches, which the order of a scheduler's events would defeat.
static inline void apply(struct cpu_load *load, const struct cpu_change *change)
{
	int64_t old_queue = load->cpus[change->cpu].waiting, queue = old_queue + change->waiting;
	int32_t old_use = load->cpus[change->cpu].use;
	int32_t use = change->use == CPU_LOAD_SAME_USE ? old_use : change->use;
	load->cpus[change->cpu].waiting = queue;
	load->cpus[change->cpu].use = use;
	load->idle += ((use == CPU_IDLE) & !queue) - ((old_use == CPU_IDLE) & !old_queue);
	old_queue *= old_use == CPU_BUSY;
	queue *= use == CPU_BUSY;
	load->overloaded += (queue > 0) - (old_queue > 0);
	load->waiting += queue - old_queue;
}

// While one busy CPU has all the changes and stays busy, only the length of its queue varies. So
// the time is gathered by that length, and counted once for each. Returns the first other change.
static const struct cpu_change *count_busy_spell(struct cpu_load *load,
						 const struct cpu_change *change,
						 const struct cpu_change *end)
{
	const uint16_t cpu = change->cpu;
	const uint64_t to_ns = load->to_ns;
	uint64_t ns_by_queue[SHORT_QUEUE] = { 0 }, time_ns = load->counted_ns;
	uint32_t queue = load->cpus[cpu].waiting;
	for (; change < end && change->cpu == cpu && change->use >= CPU_BUSY &&
	       queue < SHORT_QUEUE && change->time_ns >= time_ns && change->time_ns <= to_ns;
	     change++) {
		ns_by_queue[queue] += change->time_ns - time_ns;
		time_ns = change->time_ns;
		queue += change->waiting;
	}
	for (int32_t length = 0; length < SHORT_QUEUE; length++) {
		if (!ns_by_queue[length])
			continue;
		apply(load,
		      &(struct cpu_change){ 0, length - load->cpus[cpu].waiting, cpu, CPU_BUSY });
		add_time(load, load->counted_ns + ns_by_queue[length]);
	}
	apply(load,
	      &(struct cpu_change){ 0, (int32_t)queue - load->cpus[cpu].waiting, cpu, CPU_BUSY });
	return change;
}

static void count(struct cpu_load *load, const struct cpu_change *changes, size_t count)
{
	size_t streak = 0;
	for (const struct cpu_change *change = changes, *end = changes + count; change < end;) {
		add_time(load, change->time_ns);
		apply(load, change);
		bool busy = load->cpus[change->cpu].use == CPU_BUSY;
		change++;
		streak = (streak + 1) * (busy & (change < end && change->cpu == change[-1].cpu));
		if (streak == LEAST_STREAK) {
			change = count_busy_spell(load, change, end);
			streak = 0;
		}
	}
}

static void count_oldest(struct cpu_load *load, size_t most)
{
	size_t at = load->oldest % CPU_LOAD_QUEUE;
	most = MIN(most, CPU_LOAD_QUEUE - at);
	count(load, &load->queue[at], most);
	load->oldest += most;
}

struct cpu_change *cpu_load_room(struct cpu_load *load, size_t *count)
{
	if (load->newest + 1 - load->oldest == CPU_LOAD_QUEUE)
		count_oldest(load, COUNT_AT_ONCE);
	size_t at = (load->newest + 1) % CPU_LOAD_QUEUE;
	*count = MIN(CPU_LOAD_QUEUE - at, load->oldest + CPU_LOAD_QUEUE - load->newest - 1);
	return &load->queue[at];
}

uint64_t cpu_load_change(struct cpu_load *load, uint64_t time_ns, uint16_t cpu, unsigned use,
			 int32_t waiting)
{
	struct cpu_change *change = &load->queue[load->newest % CPU_LOAD_QUEUE];
	if (change->time_ns == time_ns && change->cpu == cpu &&
	    (use == CPU_LOAD_SAME_USE || change->use == CPU_LOAD_SAME_USE)) {
		change->waiting += waiting;
		if (use != CPU_LOAD_SAME_USE)
			change->use = use;
		return load->newest;
	}
	size_t room;
	*cpu_load_room(load, &room) = (struct cpu_change){ time_ns, waiting, cpu, use };
	return ++load->newest;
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
