#include "pt/pt_history.h"

#include "pt/place.h"
#include "symbols/address_table.h"

enum {
	MAX_ANCESTORS = 256
};

// The start of an address space: empty after an exec, a copy of the parent's after a fork.
struct life {
	uint64_t time_ns;
	int32_t parent; // 0 for an exec.
};

struct process {
	uint32_t index;
	GArray *regions, *lives;
};

struct pt_history {
	GHashTable *processes; // By pid.
	GHashTable *pids; // By tid.
	GHashTable *cpus; // Arrays of struct stint.
	GArray *execs;
	GStringChunk *strings;
};

static void process_free(void *data)
{
	struct process *process = data;
	g_array_unref(process->regions);
	g_array_unref(process->lives);
	g_free(process);
}

struct pt_history *pt_history_new(void)
{
	struct pt_history *history = g_new(struct pt_history, 1);
	*history = (struct pt_history){
		.processes = g_hash_table_new_full(NULL, NULL, NULL, process_free),
		.pids = g_hash_table_new(NULL, NULL),
		.cpus = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
		.execs = g_array_new(false, false, sizeof(struct exec)),
		.strings = g_string_chunk_new(4096),
	};
	return history;
}

void pt_history_free(struct pt_history *history)
{
	if (!history)
		return;
	g_hash_table_unref(history->processes);
	g_hash_table_unref(history->pids);
	g_hash_table_unref(history->cpus);
	g_array_unref(history->execs);
	g_string_chunk_free(history->strings);
	g_free(history);
}

static struct process *find_process(const struct pt_history *history, int32_t pid)
{
	return g_hash_table_lookup(history->processes, GINT_TO_POINTER(pid));
}

static struct process *need_process(struct pt_history *history, int32_t pid)
{
	struct process *process = find_process(history, pid);
	if (process)
		return process;
	process = g_new(struct process, 1);
	*process = (struct process){
		.index = g_hash_table_size(history->processes) + 1,
		.regions = g_array_new(false, false, sizeof(struct region)),
		.lives = g_array_new(false, false, sizeof(struct life)),
	};
	g_hash_table_insert(history->processes, GINT_TO_POINTER(pid), process);
	return process;
}

void pt_history_add_region(struct pt_history *history, const struct region *region)
{
	struct region copy = *region;
	copy.path = g_string_chunk_insert_const(history->strings, region->path);
	if (region->build_id)
		copy.build_id = g_string_chunk_insert_const(history->strings, region->build_id);
	g_array_append_val(need_process(history, region->pid)->regions, copy);
}

void pt_history_add_thread(struct pt_history *history, int32_t pid, int32_t tid)
{
	if (pid > 0)
		g_hash_table_insert(history->pids, GINT_TO_POINTER(tid), GINT_TO_POINTER(pid));
}

void pt_history_add_fork(struct pt_history *history, uint64_t time_ns, int32_t pid, int32_t parent)
{
	struct life life = { time_ns, parent };
	g_array_append_val(need_process(history, pid)->lives, life);
}

void pt_history_add_exec(struct pt_history *history, uint64_t time_ns, int32_t pid)
{
	pt_history_add_fork(history, time_ns, pid, 0);
	struct exec exec = { time_ns, pid };
	g_array_append_val(history->execs, exec);
}

void pt_history_add_switch(struct pt_history *history, uint64_t time_ns, int32_t cpu, int32_t tid)
{
	GArray *stints = g_hash_table_lookup(history->cpus, GINT_TO_POINTER(cpu));
	if (!stints) {
		stints = g_array_new(false, false, sizeof(struct stint));
		g_hash_table_insert(history->cpus, GINT_TO_POINTER(cpu), stints);
	}
	struct stint stint = { time_ns, UINT64_MAX, tid };
	g_array_append_val(stints, stint);
}

static void seal_process(void *pid, void *data, void *unused)
{
	struct process *process = data;
	address_table_sort(process->regions);
	address_table_sort(process->lives);
}

// The kernel notes a departure just before it stops the trace, and an arrival just after it
// starts it. So the CPU changes hands midway between the two.
static void seal_cpu(void *cpu, void *data, void *traced)
{
	GArray *table = data;
	address_table_sort(table);
	struct stint *stints = (struct stint *)table->data;
	struct stint previous = { 0 };
	size_t kept = 0;
	for (size_t i = 0; i < table->len; i++) {
		struct stint stint = stints[i];
		bool after_departure = previous.tid == NO_TID;
		uint64_t away_ns = stint.time_ns - previous.time_ns;
		previous = stint;
		if (stint.tid == NO_TID ||
		    (traced && !g_hash_table_contains(traced, GINT_TO_POINTER(stint.tid))))
			continue;
		stint.time_ns -= after_departure ? away_ns / 2 : 0;
		if (kept)
			stints[kept - 1].end_ns = stint.time_ns;
		stints[kept++] = stint;
	}
	g_array_set_size(table, kept);
}

void pt_history_seal(struct pt_history *history, bool whole_cpus)
{
	g_hash_table_foreach(history->processes, seal_process, NULL);
	g_hash_table_foreach(history->cpus, seal_cpu, whole_cpus ? NULL : history->pids);
}

int32_t pt_history_pid(const struct pt_history *history, int32_t tid)
{
	return GPOINTER_TO_INT(g_hash_table_lookup(history->pids, GINT_TO_POINTER(tid))) ?: tid;
}

// The time of the table's item at `index`, or UINT64_MAX past its end.
static uint64_t time_at(GArray *table, size_t index)
{
	if (index >= table->len)
		return UINT64_MAX;
	return *(const uint64_t *)(table->data + index * g_array_get_element_size(table));
}

static bool region_holds(const struct region *region, uint64_t address)
{
	return address >= region->start && address < region->end;
}

static const struct region *find_mapped(const struct pt_history *history, int32_t pid,
					uint64_t time_ns, uint64_t address)
{
	for (size_t ancestors = 0; pid && ancestors < MAX_ANCESTORS; ancestors++) {
		const struct process *process = find_process(history, pid);
		if (!process)
			break;
		size_t lives = address_table_rank(process->lives, time_ns);
		struct life life = { 0 };
		if (lives)
			life = g_array_index(process->lives, struct life, lives - 1);
		const struct region *regions = (const struct region *)process->regions->data;
		for (size_t i = address_table_rank(process->regions, time_ns);
		     i-- > 0 && regions[i].time_ns >= life.time_ns;)
			if (region_holds(&regions[i], address))
				return &regions[i];
		pid = life.parent;
		time_ns = life.time_ns;
	}
	return NULL;
}

const struct region *pt_history_region(const struct pt_history *history, int32_t pid,
				       uint64_t time_ns, uint64_t address)
{
	pid = address_in_kernel(address) ? KERNEL_PID : pid;
	const struct region *region = find_mapped(history, pid, time_ns, address);
	const struct process *process = find_process(history, pid);
	if (region || !process)
		return region;
	// A branch's time is the last reading before it, which may precede the mapping.
	uint64_t end_ns = time_at(process->lives, address_table_rank(process->lives, time_ns));
	for (size_t i = address_table_rank(process->regions, time_ns);
	     time_at(process->regions, i) < end_ns; i++) {
		region = &g_array_index(process->regions, struct region, i);
		if (region_holds(region, address))
			return region;
	}
	return NULL;
}

struct view pt_history_view(const struct pt_history *history, int32_t pid, uint64_t time_ns)
{
	const struct process *process = find_process(history, pid);
	if (!process)
		return (struct view){ 1, UINT64_MAX };
	size_t regions = address_table_rank(process->regions, time_ns);
	size_t lives = address_table_rank(process->lives, time_ns);
	return (struct view){
		.id = (uint64_t)process->index << 32 | (regions + lives),
		.end_ns = MIN(time_at(process->regions, regions), time_at(process->lives, lives)),
	};
}

struct stint pt_history_stint(const struct pt_history *history, int32_t cpu, uint64_t time_ns)
{
	const GArray *stints = g_hash_table_lookup(history->cpus, GINT_TO_POINTER(cpu));
	if (!stints || !stints->len)
		return (struct stint){ 0, UINT64_MAX, NO_TID };
	return g_array_index(stints, struct stint, MAX(address_table_rank(stints, time_ns), 1) - 1);
}

const GArray *pt_history_execs(const struct pt_history *history)
{
	return history->execs;
}
