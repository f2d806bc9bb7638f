// Thread states beside any other source. With privilege they come from the scheduler's tracepoints
// on every CPU, and otherwise from perf's context-switch records of the recorded threads. Either
// way the kernel fills small rings, and poll() condenses those into a history of fixed size.
#include <sys/sysinfo.h>

#include "sched/state_intake.h"
#include "sched/states_decode.h"
#include "sched/throttle.h"
#include "sched/tracepoints.h"
#include "target/proc.h"

enum {
	LEAST_HISTORY_BYTES = 32 << 20,
	MOST_HISTORY_BYTES = 1 << 30,
	FULL_BUFFER_BYTES = 8 << 20,
	OWN_RING_BYTES = 256 << 10, // Locked memory is scarce for an ordinary user.
	MOST_RING_BYTES = 2 << 20,
	ALL_RINGS_BYTES = 16 << 20,
	LEAST_TASKS_TO_PRUNE = 1 << 14,
	MOST_ATTACH_ROUNDS = 8,
};

struct states_source {
	struct source source;
	const struct source_options *options;
	struct source_host *host;
	struct tracepoints *tracepoints; // NULL without privilege.
	struct perf_rings *rings;
	struct throttles *throttles;
	struct state_intake intake;
	size_t prune_at;
	uint64_t read_ns;
};

extern const struct source_type states_source;

static void release(struct source *source)
{
	struct states_source *states = (struct states_source *)source;
	perf_rings_free(states->rings);
	tracepoints_free(states->tracepoints);
	throttles_free(states->throttles);
	state_intake_clear(&states->intake);
	g_free(states);
}

static bool open_rings(struct states_source *states, GError **error)
{
	states->tracepoints = tracepoints_new(NULL);
	if (states->tracepoints) {
		size_t share = ALL_RINGS_BYTES >> g_bit_storage(get_nprocs() - 1);
		states->rings = perf_rings_new(CLAMP(share, OWN_RING_BYTES, MOST_RING_BYTES), NULL);
		if (states->rings && tracepoints_start(states->tracepoints, states->rings, NULL))
			return true;
		g_clear_pointer(&states->rings, perf_rings_free);
		g_clear_pointer(&states->tracepoints, tracepoints_free);
	}
	states->rings = perf_rings_new(OWN_RING_BYTES, error);
	return states->rings;
}

static size_t history_bytes(const struct source_options *options)
{
	if (options->full_directory)
		return FULL_BUFFER_BYTES;
	size_t bytes = CLAMP(2 * options->ring_bytes, LEAST_HISTORY_BYTES, MOST_HISTORY_BYTES);
	return options->max_memory ? CLAMP(options->max_memory / 2, OWN_RING_BYTES, bytes) : bytes;
}

static struct source *create(const struct source_options *options, struct source_host *host,
			     GError **error)
{
	struct states_source *states = g_new(struct states_source, 1);
	*states =
		(struct states_source){ .source = { &states_source, -1, .poll_at_ns = UINT64_MAX },
					.options = options,
					.host = host,
					.throttles = throttles_new(),
					.prune_at = LEAST_TASKS_TO_PRUNE };
	if (!open_rings(states, error) ||
	    !state_history_init(&states->intake.history, history_bytes(options),
				options->full_directory, error)) {
		release(&states->source);
		return NULL;
	}
	state_intake_init(&states->intake,
			  states->tracepoints ? tracepoints_formats(states->tracepoints) : NULL,
			  options->no_children);
	states->source.fd = perf_rings_fd(states->rings);
	return &states->source;
}

static bool follow_thread(struct states_source *states, pid_t tid, GError **error)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID,
		.inherit = !states->options->main_thread || !states->options->no_children,
		.exclude_kernel = true,
		.exclude_hv = true,
		.comm = true,
		.task = true,
		.context_switch = true,
	};
	g_autoptr(GError) problem = NULL;
	if (states->tracepoints || perf_rings_add(states->rings, attr, tid, &problem) ||
	    error_is(problem, ERROR_GONE))
		return true;
	g_propagate_error(error, g_steal_pointer(&problem));
	return false;
}

// A thread that starts meanwhile may not inherit an event, so the list is read until it is stable.
static bool follow_threads(struct states_source *states, pid_t pid, GError **error)
{
	g_autoptr(GHashTable) followed = g_hash_table_new(NULL, NULL);
	size_t before = SIZE_MAX;
	for (int round = 0; round < MOST_ATTACH_ROUNDS && before != g_hash_table_size(followed);
	     round++) {
		before = g_hash_table_size(followed);
		g_autoptr(GArray) tids = proc_threads(pid);
		for (size_t i = 0; i < tids->len; i++) {
			pid_t tid = g_array_index(tids, pid_t, i);
			if ((states->options->main_thread && tid != pid) ||
			    !g_hash_table_add(followed, GINT_TO_POINTER(tid)))
				continue;
			if (!follow_thread(states, tid, error))
				return false;
			tasks_add_present(&states->intake.tasks, pid, tid, clock_now_ns());
		}
	}
	return true;
}

static bool follow_process(struct states_source *states, pid_t pid, pid_t root, GError **error)
{
	struct tasks *tasks = &states->intake.tasks;
	if (tasks_root_of(tasks, pid))
		return true;
	g_hash_table_insert(tasks->roots, GINT_TO_POINTER(pid), GINT_TO_POINTER(root));
	if (!follow_threads(states, pid, error))
		return false;
	g_autoptr(GArray) children = states->options->no_children ? NULL : proc_children(pid);
	for (size_t i = 0; children && i < children->len; i++) {
		g_autoptr(GError) problem = NULL;
		pid_t child = g_array_index(children, pid_t, i);
		if (follow_process(states, child, root, &problem))
			continue;
		g_autofree char *text = g_strdup_printf("process %d has no thread states: %s",
							child, problem->message);
		states->host->notice(states->host, text);
	}
	return true;
}

// The kernel wakes the keeper only when there is so much to read that a request which had to wait
// for that would be in the tail of a server's latency. So the rings are read sooner, in pieces.
static uint64_t next_interval_ns(uint64_t elapsed_ns, uint64_t bytes)
{
	const uint64_t piece_bytes = 24 << 10, shortest_ns = 6 * NS_PER_MS, longest_ns = NS_PER_S;
	uint64_t piece_ns = MIN(elapsed_ns, longest_ns) * piece_bytes / MAX(bytes, piece_bytes / 4);
	return CLAMP(piece_ns, shortest_ns, longest_ns);
}

static bool poll_states(struct source *source, GError **error)
{
	struct states_source *states = (struct states_source *)source;
	struct state_intake *intake = &states->intake;
	uint64_t now_ns = state_intake_read(intake, states->rings);
	uint64_t interval_ns = next_interval_ns(now_ns - states->read_ns, intake->bytes);
	if (throttles_poll(states->throttles, now_ns))
		interval_ns = MIN(interval_ns, THROTTLE_POLL_NS);
	states->read_ns = now_ns;
	source->poll_at_ns = now_ns + interval_ns;
	if (g_hash_table_size(intake->tasks.by_key) >= states->prune_at) {
		tasks_prune(&intake->tasks, state_history_reach_ns(&intake->history));
		states->prune_at =
			MAX(2 * g_hash_table_size(intake->tasks.by_key), LEAST_TASKS_TO_PRUNE);
	}
	if (intake->history.error)
		g_propagate_error(error, g_error_copy(intake->history.error));
	return !intake->history.error;
}

static bool add_process(struct source *source, pid_t pid, bool before_exec, GError **error)
{
	struct states_source *states = (struct states_source *)source;
	if (!follow_process(states, pid, pid, error))
		return false;
	throttles_watch(states->throttles, pid);
	// Only from now on are all threads' states known.
	states->intake.history.start_ns = clock_now_ns();
	return poll_states(source, error);
}

static json_t *describe_throttles(const struct states_source *states, const json_t *index,
				  const struct snapshot *snapshot)
{
	json_t *rows = json_array();
	g_autoptr(GHashTable) pids = g_hash_table_new(NULL, NULL);
	size_t i;
	const json_t *task;
	json_array_foreach(json_object_get(index, "tasks"), i, task) {
		pid_t pid = json_integer_value(json_array_get(task, TASK_PID));
		pid_t root = tasks_root_of(&states->intake.tasks, pid);
		if (root && g_hash_table_add(pids, GINT_TO_POINTER(pid)))
			throttles_describe(states->throttles, root, pid, snapshot->from_ns,
					   snapshot->to_ns, rows);
	}
	return rows;
}

static bool snapshot(struct source *source, struct snapshot *snapshot, GError **error)
{
	struct states_source *states = (struct states_source *)source;
	if (!poll_states(source, error))
		return false;
	g_autoptr(json_t) index = state_history_save(
		&states->intake.history, &states->intake.tasks, snapshot->directory,
		snapshot->from_ns, snapshot->to_ns, states->options->main_thread, error);
	if (!index)
		return false;
	json_object_set_new(index, "partial", json_boolean(!states->tracepoints));
	json_object_set_new(index, "throttles", describe_throttles(states, index, snapshot));
	g_autofree char *path = g_build_filename(snapshot->directory, STATE_INDEX_NAME, NULL);
	g_autofree char *text = json_dumps(index, JSON_COMPACT);
	return g_file_set_contents_full(
		path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
		0600, error);
}

const struct source_type states_source = {
	.name = "states",
	.create = create,
	.add_process = add_process,
	.poll = poll_states,
	.snapshot = snapshot,
	.release = release,
	.decode = states_decode,
};
