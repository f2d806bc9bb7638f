#include "cli/sched_tables.h"

#include "base/units.h"
#include "cli/table.h"
#include "trace/json_fields.h"

static void time_cell(struct table *table, const json_t *row, const char *key)
{
	table_cell(table, "%s",
		   field_count(row, key) ? duration_text(field_count(row, key)).text : "-");
}

static void count_cell(struct table *table, const json_t *row, const char *key)
{
	table_cell(table, "%s", count_text(field_count(row, key)).text);
}

// To the microsecond, so that it can be given to --from.
static void moment_cell(struct table *table, const json_t *row, const char *key)
{
	table_cell(table, "%.6fs", field_count(row, key) / 1e9);
}

static void thread_cell(struct table *table, const json_t *thread)
{
	if (json_is_object(thread))
		table_cell(table, "%s (%d)", field_text(thread, "name"),
			   (int)field_count(thread, "tid"));
	else
		table_cell(table, "an interrupt, or unknown");
}

static size_t shown(const json_t *rows, size_t top)
{
	return top ? MIN(top, json_array_size(rows)) : json_array_size(rows);
}

static void print_table(const char *title, const struct table *table, const json_t *rows,
			size_t top, FILE *file)
{
	if (!json_array_size(rows))
		return;
	fputc('\n', file);
	ui_print(file, UI_BOLD, "%s", title);
	if (shown(rows, top) < json_array_size(rows))
		ui_print(file, UI_DIM, " (%zu of %s)", top, count_text(json_array_size(rows)).text);
	fputc('\n', file);
	table_print(table, file);
}

static void print_totals(const json_t *rows, bool threads, size_t top, FILE *file)
{
	g_autoptr(table_t) table =
		table_new(">RUN", ">PREEMPTED", ">WOKEN, WAITING", ">SLEEP", ">UNKNOWN", ">WAKEUPS",
			  ">MIGRATIONS", threads ? ">TID" : ">PID", "NAME", NULL);
	for (size_t i = 0; i < shown(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		time_cell(table, row, "run_ns");
		time_cell(table, row, "preempted_ns");
		time_cell(table, row, "wakeup_wait_ns");
		uint64_t sleep_ns = field_count(row, "sleep_ns") - field_count(row, "absent_ns");
		table_cell(table, "%s", sleep_ns ? duration_text(sleep_ns).text : "-");
		time_cell(table, row, "unknown_ns");
		count_cell(table, row, "wakeups");
		count_cell(table, row, "migrations");
		table_cell(table, "%d", (int)field_count(row, threads ? "tid" : "pid"));
		if (field_count(row, "threads") > 1)
			table_cell(table, "%s, %d threads", field_text(row, "name"),
				   (int)field_count(row, "threads"));
		else
			table_cell(table, "%s", field_text(row, "name"));
	}
	print_table(threads ? "Threads" : "Processes", table, rows, top, file);
}

static bool has_groups(const json_t *processes)
{
	for (size_t i = 0; i < json_array_size(processes); i++)
		if (field_count(json_array_get(processes, i), "threads") > 1)
			return true;
	return false;
}

static void print_cpus(const json_t *report, FILE *file)
{
	const json_t *rows = json_object_get(report, "cpus");
	g_autoptr(table_t) table =
		table_new(">CPU", ">BUSY", ">IDLE", ">UNKNOWN", ">MEAN QUEUE", NULL);
	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i);
		uint64_t known_ns = field_count(row, "busy_ns") + field_count(row, "idle_ns");
		uint64_t whole_ns = known_ns + field_count(row, "unknown_ns");
		table_cell(table, "%d", (int)field_count(row, "cpu"));
		table_share(table, field_count(row, "busy_ns"), whole_ns);
		table_share(table, field_count(row, "idle_ns"), whole_ns);
		table_share(table, field_count(row, "unknown_ns"), whole_ns);
		table_cell(table, "%.2f",
			   whole_ns ? (double)field_count(row, "wait_ns") / whole_ns : 0);
	}
	print_table("CPUs", table, rows, 0, file);

	const json_t *utilisation = json_object_get(report, "utilisation");
	const json_t *fraction = json_object_get(utilisation, "fraction");
	const json_t *overload = json_object_get(utilisation, "idle_while_overloaded");
	if (json_is_real(fraction))
		ui_print(file, UI_PLAIN, "Utilisation %.1f%%.\n", 100 * json_real_value(fraction));
	if (field_count(overload, "wall_ns"))
		ui_print(
			file, UI_PLAIN,
			"For %s a CPU was idle while threads waited for another (%s of CPU time, %s of thread time).\n",
			duration_text(field_count(overload, "wall_ns")).text,
			duration_text(field_count(overload, "per_cpu_ns")).text,
			duration_text(field_count(overload, "per_thread_ns")).text);
}

static void print_latency(const json_t *latency, size_t top, FILE *file)
{
	const json_t *rows = json_object_get(latency, "worst");
	g_autoptr(table_t) table =
		table_new(">WAITED", ">WOKEN AT", ">CPU", "THREAD", "WOKEN BY", NULL);
	for (size_t i = 0; i < shown(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		time_cell(table, row, "ns");
		moment_cell(table, row, "time_ns");
		table_cell(table, "%d", (int)field_count(row, "cpu"));
		thread_cell(table, row);
		thread_cell(table, json_object_get(row, "waker"));
	}
	g_autofree char *title =
		g_strdup_printf("Wakeup latency: p50 %s, p90 %s, p99 %s, p99.9 %s of %s; the worst",
				duration_text(field_count(latency, "p50_ns")).text,
				duration_text(field_count(latency, "p90_ns")).text,
				duration_text(field_count(latency, "p99_ns")).text,
				duration_text(field_count(latency, "p999_ns")).text,
				count_text(field_count(latency, "count")).text);
	print_table(title, table, rows, top, file);
}

static void print_wakers(const json_t *rows, size_t top, FILE *file)
{
	g_autoptr(table_t) table = table_new(">WAKEUPS", "WAKER", "WOKEN", NULL);
	for (size_t i = 0; i < shown(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		count_cell(table, row, "count");
		thread_cell(table, json_object_get(row, "waker"));
		thread_cell(table, json_object_get(row, "woken"));
	}
	print_table("Who wakes whom", table, rows, top, file);
}

static void print_antagonists(const json_t *report, size_t top, FILE *file)
{
	const json_t *victim = json_object_get(report, "antagonists");
	const json_t *rows = json_object_get(victim, "threads");
	g_autoptr(table_t) table = table_new(">HAD THE CPU", ">SHARE", ">TIMES", "THREAD", NULL);
	for (size_t i = 0; i < shown(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		time_cell(table, row, "ns");
		table_share(table, field_count(row, "ns"), field_count(victim, "wait_ns"));
		count_cell(table, row, "count");
		thread_cell(table, row);
	}
	g_autofree char *title =
		g_strdup_printf("Antagonists of %s (%d), which waited %s",
				field_text(victim, "name"), (int)field_count(victim, "tid"),
				duration_text(field_count(victim, "wait_ns")).text);
	if (!json_object_get(report, "scheduler"))
		ui_print(file, UI_PLAIN,
			 "\nThe trace has no scheduler events, so no antagonists.\n");
	else if (!json_array_size(rows))
		ui_print(file, UI_PLAIN, "\n%s: none seen.\n", title);
	print_table(title, table, rows, top, file);
}

static void print_doubts(const json_t *record, FILE *file)
{
	bool partial = json_is_true(json_object_get(record, "partial"));
	bool has_wakeups = json_is_true(json_object_get(record, "has_wakeups"));
	if (!json_is_true(json_object_get(record, "has_switches")))
		ui_print(
			file, UI_YELLOW,
			"The trace has no sched_switch events, so the threads' states are unknown.\n");
	else if (partial && has_wakeups)
		ui_print(
			file, UI_DIM,
			"The trace has only some threads, so who else had the CPUs is not seen.\n");
	else if (partial)
		ui_print(
			file, UI_DIM,
			"The trace has only some threads and no wakeups, as when recorded without privilege: sleep includes the wait for a CPU after it, and wakers and other programs are not seen.\n");
	else if (!has_wakeups)
		ui_print(
			file, UI_YELLOW,
			"The trace has no sched_wakeup events, so sleep includes the wait for a CPU after it.\n");
	if (field_count(record, "lost_events"))
		ui_print(file, UI_YELLOW,
			 "Scheduler events lost: %s. That time counts as unknown.\n",
			 count_text(field_count(record, "lost_events")).text);
	else if (field_count(record, "losses"))
		ui_print(
			file, UI_YELLOW,
			"Scheduler events are missing for part of the time, which counts as unknown.\n");
	if (field_count(record, "broken_links"))
		ui_print(
			file, UI_YELLOW,
			"Places where switches are missing: %s. The time around them counts as unknown.\n",
			count_text(field_count(record, "broken_links")).text);
}

void sched_tables_print(const json_t *report, size_t top, FILE *file)
{
	const json_t *record = json_object_get(report, "scheduler");
	if (record) {
		print_totals(json_object_get(report, "threads"), true, top, file);
		print_doubts(record, file);
		if (has_groups(json_object_get(report, "processes")))
			print_totals(json_object_get(report, "processes"), false, top, file);
		print_cpus(report, file);
		print_latency(json_object_get(report, "wakeup_latency"), top, file);
		print_wakers(json_object_get(report, "wakers"), top, file);
	}
	if (json_object_get(report, "antagonists"))
		print_antagonists(report, top, file);
}
