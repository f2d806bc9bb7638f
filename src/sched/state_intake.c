#include "sched/state_intake.h"

enum {
	RECORD_OVERHEAD_BYTES = 32, // Beside a perf record's body.
	LONGEST_RECORD_BYTES = 256,
};

struct heard {
	uint64_t time_ns;
	size_t bytes; // In this reading of the rings.
};

void state_intake_init(struct state_intake *intake, const struct format_set *formats,
		       bool no_children)
{
	tasks_init(&intake->tasks, !formats || in_first_pid_namespace());
	intake->formats = formats;
	intake->no_children = no_children;
	intake->cpus = g_array_new(false, true, sizeof(struct heard));
	intake->births = g_hash_table_new(NULL, NULL);
}

void state_intake_clear(struct state_intake *intake)
{
	tasks_clear(&intake->tasks);
	state_history_clear(&intake->history);
	g_clear_pointer(&intake->cpus, g_array_unref);
	g_clear_pointer(&intake->births, g_hash_table_unref);
}

static inline void set_state(struct task *task, uint64_t time_ns, enum thread_state state,
			     uint16_t cpu)
{
	task->since_ns = time_ns;
	task->state = state;
	task->cpu = cpu;
}

static inline enum thread_state trusted_state(const struct state_intake *intake,
					      const struct task *task)
{
	return task->since_ns >= intake->history.loss_ns ? task->state : STATE_UNKNOWN;
}

// Notes in the record what the task did before.
static inline void change_state(const struct state_intake *intake, struct state_record *record,
				struct task *task, enum thread_state state)
{
	record->earlier_state = trusted_state(intake, task);
	record->earlier_cpu = task->cpu;
	set_state(task, record->time_ns, state, record->cpu);
}

static inline void take_switch(struct state_intake *intake, const struct perf_record *sample,
			       const struct sched_record *sched)
{
	struct state_record *record = state_history_add(&intake->history, sample->time_ns);
	record->task = sched->tid;
	record->other = sched->other_tid;
	record->cpu = sample->cpu;
	record->priority = sched->priority;
	record->next_priority = sched->next_priority;
	record->kind = LOGGED_SWITCH;
	record->state = sched->state;
	if (sched->tid) {
		struct task *task = tasks_get(&intake->tasks, sched->tid);
		task_name(task, sched->name);
		set_state(task, record->time_ns, sched->state, record->cpu);
	}
	if (sched->other_tid) {
		struct task *task = tasks_get(&intake->tasks, sched->other_tid);
		task_name(task, sched->next_name);
		change_state(intake, record, task, STATE_RUNNING);
	}
}

static G_GNUC_NO_INLINE void name_newborn(struct state_intake *intake, pid_t parent,
					  struct task *task)
{
	uint64_t ids =
		GPOINTER_TO_SIZE(g_hash_table_lookup(intake->births, GINT_TO_POINTER(parent)));
	tasks_identify(&intake->tasks, task, ids >> 32, (pid_t)ids);
	g_hash_table_remove(intake->births, GINT_TO_POINTER(parent));
	task->state = STATE_UNKNOWN;
	task->is_waking = false;
}

static inline void take_wakeup(struct state_intake *intake, const struct perf_record *sample,
			       const struct sched_record *sched)
{
	struct task *task = tasks_get(&intake->tasks, sched->tid);
	if (sched->kind == RECORD_WAKING) {
		task->is_waking = true;
		task->waker = sched->other_tid;
		task->waker_cpu = sample->cpu;
		return;
	}
	task_name(task, sched->name);
	if (G_UNLIKELY(sched->kind == RECORD_WAKEUP_NEW))
		name_newborn(intake, sample->tid, task);
	struct state_record *record = state_history_add(&intake->history, sample->time_ns);
	record->task = sched->tid;
	record->other = task->is_waking ? task->waker : sched->other_tid;
	record->cpu = sched->to_cpu;
	record->other_cpu = task->is_waking ? task->waker_cpu : sample->cpu;
	record->priority = sched->priority;
	record->kind = sched->kind == RECORD_WAKEUP_NEW ? LOGGED_BIRTH : LOGGED_WAKEUP;
	task->is_waking = false;
	change_state(intake, record, task,
		     trusted_state(intake, task) == STATE_RUNNING ? STATE_RUNNING : STATE_RUNNABLE);
}

static G_GNUC_NO_INLINE void take_migration(struct state_intake *intake,
					    const struct perf_record *sample,
					    const struct sched_record *sched)
{
	struct task *task = tasks_get(&intake->tasks, sched->tid);
	struct state_record *record = state_history_add(&intake->history, sample->time_ns);
	record->task = sched->tid;
	record->cpu = sched->to_cpu;
	record->other_cpu = sched->from_cpu;
	record->priority = sched->priority;
	record->kind = LOGGED_MIGRATION;
	change_state(intake, record, task, trusted_state(intake, task));
}

static inline void take_sample(struct state_intake *intake, struct perf_record *sample)
{
	struct cursor raw = cursor_slice(&sample->body, cursor_u32(&sample->body));
	const struct known_event *known = format_set_find(intake->formats, raw.data, raw.size);
	if (!known || raw.size < known->layout.least_size)
		return;
	const struct record_layout *layout = &known->layout;
	struct sched_record sched = layout->is_usual ?
					    sched_record_parse(layout, raw.data, raw.size, true) :
					    sched_record_parse(layout, raw.data, raw.size, false);
	// Outside rearview's namespace the ids are 0, and after a thread's exit, -1.
	if (sample->tid > 0 && sample->pid > 0) {
		struct task *current = tasks_get(
			&intake->tasks, format_field_number(&known->layout.current, raw.data));
		if (G_UNLIKELY(current->tid != sample->tid || current->pid != sample->pid))
			tasks_identify(&intake->tasks, current, sample->pid, sample->tid);
	}
	if (sched.kind == RECORD_SWITCH)
		take_switch(intake, sample, &sched);
	else if (sched.kind == RECORD_MIGRATION)
		take_migration(intake, sample, &sched);
	else
		take_wakeup(intake, sample, &sched);
}

// One half of a switch. A thread born during an attach may have two events, and report it twice.
static void take_own_switch(struct state_intake *intake, const struct perf_record *own,
			    enum thread_state state)
{
	struct task *task = tasks_get(&intake->tasks, own->tid);
	if (trusted_state(intake, task) == state && task->cpu == own->cpu)
		return;
	task->pid = own->pid;
	task->tid = own->tid;
	bool comes_in = state == STATE_RUNNING;
	struct state_record *record = state_history_add(&intake->history, own->time_ns);
	record->task = comes_in ? 0 : own->tid;
	record->other = comes_in ? own->tid : 0;
	record->cpu = own->cpu;
	record->priority = NORMAL_PRIORITY;
	record->next_priority = NORMAL_PRIORITY;
	record->kind = LOGGED_SWITCH;
	record->state = comes_in ? STATE_RUNNABLE : state;
	change_state(intake, record, task, state);
}

static G_GNUC_NO_INLINE void take_fork(struct state_intake *intake, struct perf_record *fork)
{
	struct tasks *tasks = &intake->tasks;
	pid_t pid = cursor_u32(&fork->body), parent_pid = cursor_u32(&fork->body);
	pid_t tid = cursor_u32(&fork->body);
	if (pid <= 0 || tid <= 0)
		return;
	pid_t root = tasks_root_of(tasks, parent_pid);
	if (pid == tid && root && !intake->no_children)
		g_hash_table_insert(tasks->roots, GINT_TO_POINTER(pid), GINT_TO_POINTER(root));
	else if (pid == tid && tasks_root_of(tasks, pid) != pid)
		g_hash_table_remove(tasks->roots, GINT_TO_POINTER(pid));
	if (intake->formats) {
		g_hash_table_insert(intake->births, GINT_TO_POINTER(fork->tid),
				    GSIZE_TO_POINTER((uint64_t)pid << 32 | tid));
		return;
	}
	struct task *task = tasks_get(tasks, tid);
	if (!tasks_root_of(tasks, pid) || (task->state == STATE_RUNNABLE && task->cpu == NO_CPU))
		return;
	tasks_identify(tasks, task, pid, tid);
	memcpy(task->name, tasks_get(tasks, fork->tid)->name, TASK_NAME_BYTES);
	task->name_is_inherited = true;
	set_state(task, fork->time_ns, STATE_RUNNABLE, NO_CPU);
	struct state_record *record = state_history_add(&intake->history, fork->time_ns);
	record->task = tid;
	record->other = fork->tid;
	record->cpu = fork->cpu;
	record->other_cpu = fork->cpu;
	record->priority = NORMAL_PRIORITY;
	record->kind = LOGGED_BIRTH;
}

static void take_name(struct state_intake *intake, struct perf_record *record)
{
	cursor_u32(&record->body);
	struct task *task = tasks_get(&intake->tasks, cursor_u32(&record->body));
	const char *name = cursor_string(&record->body);
	task_name(task, (struct record_text){ name, strlen(name) });
	task->name_is_inherited = false;
}

static G_GNUC_NO_INLINE void take_own(struct state_intake *intake, struct perf_record *record)
{
	if (record->type == PERF_RECORD_COMM)
		take_name(intake, record);
	else if (record->type == PERF_RECORD_EXIT)
		take_own_switch(intake, record, STATE_DEAD);
	else if (record->type != PERF_RECORD_SWITCH)
		return;
	else if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT))
		take_own_switch(intake, record, STATE_RUNNING);
	else if (record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT)
		take_own_switch(intake, record, STATE_RUNNABLE);
	else
		take_own_switch(intake, record, STATE_SLEEPING);
}

// The kernel reports a loss when it ends, but a trace needs it where it began: after the CPU's last
// record. So its place is found in the history, and the later records move up.
static void add_loss(struct state_intake *intake, uint16_t cpu, uint64_t until_ns, uint64_t lost)
{
	struct heard *heard = &g_array_index(intake->cpus, struct heard, cpu);
	intake->history.loss_ns = MAX(intake->history.loss_ns, until_ns);
	state_history_insert(&intake->history, (struct state_record){ .time_ns = heard->time_ns,
								      .lost_until_ns = until_ns,
								      .cpu = cpu,
								      .lost = MIN(lost, UINT32_MAX),
								      .kind = LOGGED_LOSS });
	heard->time_ns = until_ns;
}

static G_GNUC_NO_INLINE void take_loss(struct state_intake *intake, struct perf_record *loss)
{
	cursor_u64(&loss->body);
	add_loss(intake, loss->cpu, loss->time_ns, cursor_u64(&loss->body));
}

__attribute__((flatten)) static void take_record(struct perf_record *record, void *context)
{
	struct state_intake *intake = context;
	if (G_UNLIKELY(record->cpu >= intake->cpus->len))
		g_array_set_size(intake->cpus, record->cpu + 1);
	if (record->type == PERF_RECORD_SAMPLE && intake->formats)
		take_sample(intake, record);
	else if (record->type == PERF_RECORD_LOST)
		take_loss(intake, record);
	else if (record->type == PERF_RECORD_FORK)
		take_fork(intake, record);
	else if (!intake->formats && record->tid > 0 && tasks_root_of(&intake->tasks, record->pid))
		take_own(intake, record);
	struct heard *heard = &g_array_index(intake->cpus, struct heard, record->cpu);
	heard->time_ns = record->time_ns;
	heard->bytes += record->body.size + RECORD_OVERHEAD_BYTES;
}

uint64_t state_intake_read(struct state_intake *intake, struct perf_rings *rings)
{
	uint64_t now_ns = perf_rings_read(rings, take_record, intake);
	intake->bytes = 0;
	// The kernel's own report comes only with the CPU's next record, and there may be none.
	for (size_t cpu = 0; cpu < intake->cpus->len; cpu++) {
		struct heard *heard = &g_array_index(intake->cpus, struct heard, cpu);
		if (heard->bytes + LONGEST_RECORD_BYTES > perf_rings_bytes(rings))
			add_loss(intake, cpu, now_ns, 0);
		intake->bytes += heard->bytes;
		heard->bytes = 0;
	}
	return now_ns;
}
