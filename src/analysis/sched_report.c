#include "analysis/sched_report.h"

#include "analysis/antagonists.h"
#include "analysis/conveyor.h"
#include "analysis/event_counts.h"
#include "analysis/state_totals.h"

static const char *const figure_keys[FIGURE_COUNT] = {
	"run_ns",     "wait_ns",     "sleep_ns",     "unknown_ns",     "wakeups",
	"migrations", "preemptions", "preempted_ns", "wakeup_wait_ns", "uninterruptible_ns",
	"stopped_ns", "absent_ns",
};

struct sched_report {
	struct states_listener listener;
	struct sink sink;
	const struct trace *trace;
	struct sched_report_options options;
	struct sched_range range;
	struct conveyor *conveyor; // To `states`, whose listener thus runs on another thread.
	struct states *states;
	struct state_totals *totals;
	struct antagonists *antagonists;
	uint32_t victim, threads_searched;
	struct event_counts counts;
	uint64_t end_ns;
};

static void take_thread_span(struct states_listener *listener, const struct state_span *span)
{
	struct sched_report *report = (struct sched_report *)listener;
	if (span->thread == report->victim)
		antagonists_victim_span(report->antagonists, span);
}

static void take_cpu_span(struct states_listener *listener, const struct cpu_span *span)
{
	struct sched_report *report = (struct sched_report *)listener;
	if (report->victim == NO_THREAD)
		return;
	struct state_span victim = states_current(report->states, report->victim);
	antagonists_cpu_span(report->antagonists, span, &victim);
}

static void find_victim(struct sched_report *report)
{
	if (!report->antagonists)
		return;
	for (; report->threads_searched < trace_thread_count(report->trace);
	     report->threads_searched++) {
		if (trace_thread(report->trace, report->threads_searched)->tid ==
		    report->options.antagonists_tid) {
			conveyor_wait(report->conveyor);
			report->victim = report->threads_searched;
		}
	}
}

static void analyse(void *states, const struct event *events, size_t count)
{
	states_feed(states, events, count);
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct sched_report *report =
		(struct sched_report *)((char *)sink - offsetof(struct sched_report, sink));
	if (event_counts_add(&report->counts, events, count)) {
		find_victim(report);
		conveyor_add(report->conveyor, events, count);
	}
	return true;
}

struct sched_report *sched_report_new(const struct trace *trace,
				      const struct sched_report_options *options)
{
	struct sched_report *report = g_new0(struct sched_report, 1);
	report->range =
		(struct sched_range){ options->from_ns, MAX(options->from_ns, options->to_ns) };
	report->totals = report->listener.totals = state_totals_new(report->range);
	if (options->antagonists_tid) {
		report->antagonists = antagonists_new(report->range);
		report->listener.thread_span = take_thread_span;
		report->listener.cpu_span = take_cpu_span;
	}
	report->sink.consume = consume;
	report->trace = trace;
	report->options = *options;
	report->states = states_new(&report->listener);
	report->conveyor = conveyor_new(analyse, report->states);
	report->victim = NO_THREAD;
	event_counts_init(&report->counts, report->range, options->threads);
	return report;
}

void sched_report_free(struct sched_report *report)
{
	if (!report)
		return;
	conveyor_free(report->conveyor);
	states_free(report->states);
	state_totals_free(report->totals);
	antagonists_free(report->antagonists);
	event_counts_clear(&report->counts);
	g_free(report);
}

struct sink *sched_report_sink(struct sched_report *report)
{
	return &report->sink;
}

// A recording of a program may hold the whole machine's switches, but is about that program.
static bool *choose_threads(const struct sched_report *report)
{
	const json_t *tids = json_object_get(trace_notes(report->trace), "bystanders");
	g_autoptr(GHashTable) bystanders = g_hash_table_new(NULL, NULL);
	for (size_t i = 0; i < json_array_size(tids); i++)
		g_hash_table_add(bystanders,
				 GINT_TO_POINTER(json_integer_value(json_array_get(tids, i))));
	bool *chosen = g_new0(bool, trace_thread_count(report->trace) + 1);
	for (uint32_t id = 0; id < trace_thread_count(report->trace); id++) {
		int32_t tid = trace_thread(report->trace, id)->tid;
		if (report->options.threads)
			chosen[id] =
				id < report->options.thread_count && report->options.threads[id];
		else
			chosen[id] = !g_hash_table_contains(bystanders, GINT_TO_POINTER(tid));
	}
	return chosen;
}

// A record of some threads may also have been cut from a whole one.
static bool is_unprivileged(const struct sched_report *report)
{
	return report->counts.partial && !report->counts.has_wakeups;
}

static json_t *describe_threads(struct sched_report *report, const bool *chosen, uint64_t length_ns)
{
	json_t *rows = json_array();
	for (uint32_t id = 0; id < trace_thread_count(report->trace); id++) {
		if (!chosen[id])
			continue;
		struct thread_totals *thread = &report->totals->threads[id];
		bool has_states =
			report->counts.has_switches && states_has_thread(report->states, id);
		if (!has_states) {
			memset(thread->figures, 0, sizeof(thread->figures));
			thread->figures[FIGURE_UNKNOWN] = length_ns;
		}
		json_t *row = sched_row_of_thread(report->trace, id);
		json_array_append_new(rows, row);
		for (size_t i = 0; i < FIGURE_COUNT; i++)
			field_set_count(row, figure_keys[i], thread->figures[i]);
		if (!report->counts.has_states)
			continue;
		json_t *cpus = json_array();
		for (size_t i = 0; thread->cpus && i < thread->cpus->len; i++)
			json_array_append_new(
				cpus, json_integer(g_array_index(thread->cpus, uint16_t, i)));
		json_object_set_new(row, "cpus", cpus);
		json_object_set_new(
			row, "priority",
			is_unprivileged(report) || !has_states ?
				json_null() :
				json_integer(states_current(report->states, id).priority));
		json_object_set_new(row, "wakeup_latency",
				    wakeups_latency_of(report->totals->wakeups, id));
	}
	rows_sort(rows, "run_ns");
	return rows;
}

static void add_to(json_t *row, const char *key, uint64_t more)
{
	field_set_count(row, key, field_count(row, key) + more);
}

static json_t *describe_processes(struct sched_report *report, const bool *chosen)
{
	json_t *rows = json_array();
	g_autoptr(GHashTable) by_pid = g_hash_table_new(NULL, NULL);
	for (uint32_t id = 0; id < trace_thread_count(report->trace); id++) {
		int32_t pid = trace_thread(report->trace, id)->pid;
		if (!chosen[id] || !pid)
			continue;
		json_t *row = g_hash_table_lookup(by_pid, GINT_TO_POINTER(pid));
		if (!row) {
			const char *name = trace_process_name(report->trace, pid);
			row = json_pack(
				"{si so}", "pid", pid, "name",
				text_json(*name ? name : trace_thread(report->trace, id)->name));
			json_array_append_new(rows, row);
			g_hash_table_insert(by_pid, GINT_TO_POINTER(pid), row);
		}
		add_to(row, "threads", 1);
		for (size_t i = 0; i < FIGURE_COUNT; i++)
			add_to(row, figure_keys[i], report->totals->threads[id].figures[i]);
	}
	rows_sort(rows, "run_ns");
	return rows;
}

static json_t *busy_share(uint64_t idle_ns, uint64_t known_ns)
{
	return known_ns ? json_real(1 - MIN(idle_ns, known_ns) / (double)known_ns) : json_null();
}

// A record of chosen threads says nothing of how busy the CPUs were.
static void describe_cpus(struct sched_report *report, json_t *result)
{
	json_t *rows = json_array();
	json_object_set_new(result, "cpus", rows);
	json_object_set_new(result, "utilisation", json_null());
	if (report->counts.partial || !report->counts.has_switches)
		return;
	uint64_t known_ns = 0;
	for (size_t id = 0; id < NO_CPU; id++) {
		if (!states_has_cpu(report->states, id))
			continue;
		const struct cpu_totals *cpu = &report->totals->cpus[id];
		json_t *row = json_pack("{si}", "cpu", (int)id);
		field_set_count(row, "busy_ns", cpu->use_ns[CPU_BUSY]);
		field_set_count(row, "idle_ns", cpu->use_ns[CPU_IDLE]);
		field_set_count(row, "unknown_ns", cpu->use_ns[CPU_UNKNOWN]);
		field_set_count(row, "wait_ns", cpu->wait_ns);
		json_array_append_new(rows, row);
		known_ns += cpu->use_ns[CPU_BUSY] + cpu->use_ns[CPU_IDLE];
	}
	struct cpu_load_totals load = cpu_load_finish(report->totals->load, report->end_ns);
	json_t *overload = json_object();
	field_set_count(overload, "wall_ns", load.wall_ns);
	field_set_count(overload, "per_cpu_ns", load.per_cpu_ns);
	field_set_count(overload, "per_thread_ns", load.per_thread_ns);
	json_object_set_new(result, "utilisation",
			    json_pack("{so so}", "fraction", busy_share(load.idle_ns, known_ns),
				      "idle_while_overloaded", overload));
}

static json_t *describe_record(const struct sched_report *report)
{
	json_t *object =
		json_pack("{sb sb sb}", "partial", report->counts.partial, "has_switches",
			  report->counts.has_switches, "has_wakeups", report->counts.has_wakeups);
	field_set_count(object, "from_ns", MIN(report->range.from_ns, report->end_ns));
	field_set_count(object, "to_ns", MIN(report->range.to_ns, report->end_ns));
	field_set_count(object, "lost_events", report->counts.lost_events);
	field_set_count(object, "losses", report->counts.losses);
	field_set_count(object, "broken_links", states_broken_links(report->states));
	return object;
}

json_t *sched_report_finish(struct sched_report *report, GError **error)
{
	find_victim(report);
	if (report->antagonists && report->victim == NO_THREAD) {
		g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
			    "the trace has no thread %d; `rearview report` lists its threads",
			    report->options.antagonists_tid);
		return NULL;
	}
	report->end_ns =
		MAX(report->counts.last_ns, field_count(trace_notes(report->trace), "duration_ns"));
	conveyor_wait(report->conveyor);
	states_finish(report->states, report->end_ns);
	state_totals_reserve(report->totals, trace_thread_count(report->trace));
	// Births would stand for all wakeups.
	if (!report->counts.has_wakeups)
		wakeups_forget(report->totals->wakeups);

	g_autofree bool *chosen = choose_threads(report);
	uint64_t length_ns = sched_range_overlap(report->range, 0, report->end_ns);
	json_t *result =
		json_pack("{so so}", "threads", describe_threads(report, chosen, length_ns),
			  "events", event_counts_describe(&report->counts, report->trace, chosen));
	if (report->counts.has_states) {
		json_object_set_new(result, "scheduler", describe_record(report));
		json_object_set_new(result, "processes", describe_processes(report, chosen));
		describe_cpus(report, result);
		wakeups_describe(report->totals->wakeups, report->trace, chosen, result);
	}
	if (report->antagonists) {
		json_t *object = sched_row_of_thread(report->trace, report->victim);
		field_set_count(object, "wait_ns",
				report->totals->threads[report->victim].figures[FIGURE_WAIT]);
		antagonists_describe(report->antagonists, report->trace, object);
		json_object_set_new(result, "antagonists", object);
	}
	return result;
}
