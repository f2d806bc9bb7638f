#include "analysis/cpu_load.h"

#include <glib.h>

enum {
	QUEUE_SIZE = 1 << 16,
	COUNT_AT_ONCE = 1 << 10,
	KEEP_USE = UINT8_MAX,
};

struct change {
	uint64_t time_ns;
	uint16_t cpu;
	uint8_t use; // Or KEEP_USE.
	int8_t waiting;
};

struct run_queue {
	uint32_t waiting;
	uint8_t use;
};

struct cpu_load {
	uint64_t from_ns, to_ns;
	uint64_t oldest, next; // Tickets.
	uint64_t counted_ns;
	uint32_t idle, overloaded, waiting; // At `counted_ns`; `waiting` is on overloaded CPUs.
	struct cpu_load_totals totals;
	struct run_queue cpus[NO_CPU + 1];
	struct change queue[QUEUE_SIZE];
};

struct cpu_load *cpu_load_new(uint64_t from_ns, uint64_t to_ns)
{
	struct cpu_load *load = g_new0(struct cpu_load, 1);
	load->from_ns = load->counted_ns = from_ns;
	load->to_ns = to_ns;
	load->oldest = load->next = 1;
	return load;
}

void cpu_load_free(struct cpu_load *load)
{
	g_free(load);
}

static inline void count_until(struct cpu_load *load, uint64_t time_ns)
{
	time_ns = CLAMP(time_ns, load->counted_ns, load->to_ns);
	uint64_t length = time_ns - load->counted_ns;
	load->counted_ns = time_ns;
	load->totals.idle_ns += load->idle * length;
	if (load->idle && load->overloaded) {
		load->totals.wall_ns += length;
		load->totals.per_cpu_ns += MIN(load->idle, load->overloaded) * length;
		load->totals.per_thread_ns += MIN(load->idle, load->waiting) * length;
	}
}

static inline void weigh(struct cpu_load *load, struct run_queue cpu, int sign)
{
	bool overloaded = (cpu.use == CPU_BUSY) & (cpu.waiting > 0);
	load->idle += sign * ((cpu.use == CPU_IDLE) & !cpu.waiting);
	load->overloaded += sign * overloaded;
	load->waiting += sign * (overloaded ? cpu.waiting : 0);
}

static inline void apply(struct cpu_load *load, struct change change)
{
	struct run_queue cpu = load->cpus[change.cpu];
	weigh(load, cpu, -1);
	cpu.waiting += change.waiting;
	cpu.use = change.use == KEEP_USE ? cpu.use : change.use;
	weigh(load, cpu, 1);
	load->cpus[change.cpu] = cpu;
}

static void count_changes(struct cpu_load *load, uint64_t count)
{
	for (uint64_t ticket = load->oldest; ticket < load->oldest + count; ticket++) {
		struct change change = load->queue[ticket % QUEUE_SIZE];
		count_until(load, change.time_ns);
		apply(load, change);
	}
	load->oldest += count;
}

static inline uint64_t add(struct cpu_load *load, struct change change)
{
	if (G_UNLIKELY(load->next - load->oldest == QUEUE_SIZE))
		count_changes(load, COUNT_AT_ONCE);
	load->queue[load->next % QUEUE_SIZE] = change;
	return load->next++;
}

uint64_t cpu_load_use(struct cpu_load *load, uint64_t time_ns, uint16_t cpu, enum cpu_use use)
{
	return add(load, (struct change){ time_ns, cpu, use, 0 });
}

void cpu_load_revise_use(struct cpu_load *load, uint64_t ticket, uint16_t cpu, enum cpu_use use)
{
	if (ticket >= load->oldest)
		load->queue[ticket % QUEUE_SIZE].use = use;
	else
		apply(load, (struct change){ .cpu = cpu, .use = use });
}

uint64_t cpu_load_enqueue(struct cpu_load *load, uint64_t time_ns, uint16_t cpu)
{
	return add(load, (struct change){ time_ns, cpu, KEEP_USE, 1 });
}

void cpu_load_dequeue(struct cpu_load *load, uint64_t time_ns, uint16_t cpu)
{
	add(load, (struct change){ time_ns, cpu, KEEP_USE, -1 });
}

void cpu_load_cancel(struct cpu_load *load, uint64_t ticket, uint16_t cpu)
{
	if (ticket >= load->oldest)
		load->queue[ticket % QUEUE_SIZE].waiting = 0;
	else
		apply(load, (struct change){ .cpu = cpu, .use = KEEP_USE, .waiting = -1 });
}

struct cpu_load_totals cpu_load_finish(struct cpu_load *load, uint64_t end_ns)
{
	count_changes(load, load->next - load->oldest);
	count_until(load, end_ns);
	return load->totals;
}
