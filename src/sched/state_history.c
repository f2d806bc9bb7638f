#include "sched/state_history.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/io.h"

enum {
	PAGE_BYTES = 4096,
	MAPPED_AT_ONCE = 1 << 11,
};

static int create_records(const char *directory, GError **error)
{
	g_autofree char *path = g_build_filename(directory, STATE_RECORDS_NAME, NULL);
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0)
		error_set_errno(error, "cannot create %s", path);
	return fd;
}

bool state_history_init(struct state_history *history, size_t bytes, const char *full_directory,
			GError **error)
{
	size_t capacity = (size_t)1 << (g_bit_storage(bytes / sizeof(struct state_record)) - 1);
	*history = (struct state_history){ .records = g_new(struct state_record, capacity),
					   .capacity = capacity,
					   .keeps_all = full_directory,
					   .fd = full_directory ?
							 create_records(full_directory, error) :
							 -1 };
	return !full_directory || history->fd >= 0;
}

void state_history_clear(struct state_history *history)
{
	if (history->records)
		fd_close(&history->fd);
	g_clear_pointer(&history->records, g_free);
	g_clear_error(&history->error);
}

static const struct state_record *record_at(const struct state_history *history, uint64_t index)
{
	return &history->records[index & (history->capacity - 1)];
}

static bool write_records(const struct state_history *history, int fd, uint64_t first, uint64_t end,
			  GError **error)
{
	for (size_t count; first < end; first += count) {
		count = MIN(end - first, history->capacity - (first & (history->capacity - 1)));
		if (!fd_write(fd, record_at(history, first), count * sizeof(struct state_record),
			      STATE_RECORDS_NAME, error))
			return false;
	}
	return true;
}

// One call for many pages costs less than a fault for each. Before Linux 5.14 it fails, harmlessly.
void state_history_map_more(struct state_history *history)
{
	size_t count = MIN(MAPPED_AT_ONCE, history->capacity - history->mapped);
	char *start = (char *)&history->records[history->mapped];
	madvise(start - (uintptr_t)start % PAGE_BYTES, count * sizeof(struct state_record),
		MADV_POPULATE_WRITE);
	history->mapped += count;
}

void state_history_flush(struct state_history *history, uint64_t end)
{
	if (!history->error)
		write_records(history, history->fd, history->written, end, &history->error);
	history->written = end;
}

void state_history_insert(struct state_history *history, struct state_record record)
{
	state_history_add(history, record.time_ns);
	uint64_t oldest =
		MAX(history->written, history->count - MIN(history->count, history->capacity));
	uint64_t at = history->count - 1, mask = history->capacity - 1;
	for (; at > oldest && record_at(history, at - 1)->time_ns > record.time_ns; at--)
		history->records[at & mask] = *record_at(history, at - 1);
	if (at == oldest && oldest)
		record.time_ns = record_at(history, at)->time_ns;
	record.time_ns = MAX(record.time_ns, history->start_ns);
	history->records[at & mask] = record;
}

uint64_t state_history_reach_ns(const struct state_history *history)
{
	if (history->keeps_all || history->count <= history->capacity)
		return history->start_ns;
	return record_at(history, history->count)->time_ns + 1;
}

static void take_back(struct tasks *tasks, int32_t key, enum thread_state state, uint16_t cpu,
		      bool is_saved)
{
	if (!key)
		return;
	struct task *task = tasks_get(tasks, key);
	task->first_state = state;
	task->first_cpu = cpu;
	task->is_used |= is_saved;
}

// Undoes a record's effect on the tasks' first states.
static void undo(struct tasks *tasks, const struct state_record *record, bool is_saved)
{
	if (record->kind == LOGGED_SWITCH) {
		take_back(tasks, record->other, record->earlier_state, record->earlier_cpu,
			  is_saved);
		// The decoder can tell that it ran, and since when.
		take_back(tasks, record->task, STATE_UNKNOWN, record->cpu, is_saved);
	} else if (record->kind != LOGGED_LOSS) {
		take_back(tasks, record->task, record->earlier_state, record->earlier_cpu,
			  is_saved);
		if (record->other && is_saved)
			tasks_get(tasks, record->other)->is_used = true;
	}
}

static json_t *describe_tasks(const struct tasks *tasks, bool main_thread, bool had_loss)
{
	json_t *rows = json_array();
	GHashTableIter iterator;
	void *value;
	g_hash_table_iter_init(&iterator, tasks->by_key);
	while (g_hash_table_iter_next(&iterator, NULL, &value)) {
		const struct task *task = value;
		bool traced =
			tasks_root_of(tasks, task->pid) && (!main_thread || task->tid == task->pid);
		if (!task->is_used && task->first_state != STATE_RUNNING &&
		    (!traced || task->first_state == STATE_DEAD))
			continue;
		json_array_append_new(
			rows,
			json_pack("[iiiobiib]", task->key, task->pid, tasks_public_tid(tasks, task),
				  text_json(task->name), traced,
				  traced || task->first_state == STATE_RUNNING ? task->first_state :
										 STATE_UNKNOWN,
				  task->first_cpu, !had_loss && !task->name_is_inherited));
	}
	return rows;
}

json_t *state_history_save(struct state_history *history, struct tasks *tasks,
			   const char *directory, uint64_t from_ns, uint64_t to_ns,
			   bool main_thread, GError **error)
{
	uint64_t reach_ns = state_history_reach_ns(history);
	bool overwritten = reach_ns > MAX(from_ns, history->start_ns);
	from_ns = history->keeps_all ? reach_ns : MAX(from_ns, reach_ns);
	GHashTableIter iterator;
	void *value;
	g_hash_table_iter_init(&iterator, tasks->by_key);
	while (g_hash_table_iter_next(&iterator, NULL, &value)) {
		struct task *task = value;
		bool unchanged = task->since_ns <= from_ns;
		bool trusted = task->since_ns >= history->loss_ns || task->state == STATE_DEAD;
		task->first_state = unchanged && trusted ? task->state : STATE_UNKNOWN;
		task->first_cpu = task->cpu;
		task->is_used = history->keeps_all && task->since_ns;
	}

	if (history->keeps_all) {
		state_history_flush(history, history->count);
		if (history->error) {
			g_propagate_error(error, g_error_copy(history->error));
			return NULL;
		}
	} else {
		uint64_t oldest = history->count - MIN(history->count, history->capacity);
		uint64_t first = history->count, end = history->count;
		for (; first > oldest && record_at(history, first - 1)->time_ns >= from_ns;
		     first--) {
			const struct state_record *record = record_at(history, first - 1);
			end -= record->time_ns > to_ns;
			undo(tasks, record, record->time_ns <= to_ns);
		}
		g_auto(scoped_fd) fd = create_records(directory, error);
		if (fd < 0 || !write_records(history, fd, first, end, error))
			return NULL;
	}
	return json_pack("{si sI sI sb so}", "version", STATE_LOG_VERSION, "from_ns",
			 (json_int_t)from_ns, "to_ns", (json_int_t)MIN(to_ns, INT64_MAX),
			 "overwritten", overwritten, "tasks",
			 describe_tasks(tasks, main_thread, history->loss_ns));
}
