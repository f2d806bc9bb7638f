// Samples with perf events. The kernel copies the registers and the stack into a ring, and the
// stack is unwound from there at once, so that only a few bytes of each sample are kept.
#include <errno.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "sample/perf_event.h"
#include "sample/probe.h"
#include "target/proc.h"
#include "target/refusal.h"

#define IDLE_POLL_NS (20 * NS_PER_MS)
#define NO_EVENT SIZE_MAX

enum {
	KERNEL_CHAIN_LIMIT = 127 // The usual kernel.perf_event_max_stack.
};

struct process {
	pid_t pid;
	int pidfd;
	uint64_t ended_ns; // When it was seen to have ended; 0 until then.
	bool in_exec; // No sample has been in the new program yet.
	struct sample_space *space;
	GHashTable *threads;
};

struct thread {
	struct sample_track *track;
	struct sampler_probe probe;
	size_t event; // A thread born during the attach may have two events; one counts.
	uint64_t sampled_ns;
};

struct perf_sampler {
	struct sampler sampler;
	struct sampling *sampling;
	struct perf_rings *rings;
	struct perf_event_attr attr;
	GHashTable *processes;
	uint64_t round_ns;
	bool lost_records;
	uint64_t lost_in_records, lost_noted;
	pid_t sampled_pid; // Of the last sample.
	struct perf_sample sample;
};

static void thread_free(void *data)
{
	struct thread *thread = data;
	track_end(thread->track);
	probe_clear(&thread->probe);
	g_free(thread);
}

static struct thread *thread_get(struct perf_sampler *self, struct process *process, pid_t tid)
{
	struct thread *thread = g_hash_table_lookup(process->threads, GINT_TO_POINTER(tid));
	if (thread || (self->sampling->options->main_thread && tid != process->pid))
		return thread;
	thread = g_new0(struct thread, 1);
	thread->track = track_new(self->sampling->history, process->pid, tid);
	thread->event = NO_EVENT;
	probe_init(&thread->probe, process->pid, tid, false);
	g_hash_table_insert(process->threads, GINT_TO_POINTER(tid), thread);
	return thread;
}

static void process_free(void *data)
{
	struct process *process = data;
	fd_close(&process->pidfd);
	space_free(process->space);
	g_hash_table_unref(process->threads);
	g_free(process);
}

static struct process *process_find(const struct perf_sampler *self, pid_t pid)
{
	return g_hash_table_lookup(self->processes, GINT_TO_POINTER(pid));
}

static struct process *process_add(struct perf_sampler *self, pid_t pid,
				   const struct process *parent)
{
	struct process *process = g_new0(struct process, 1);
	process->pid = pid;
	process->space = space_new(self->sampling->frames, self->sampling->options->search, pid,
				   parent ? parent->space : NULL);
	process->threads = g_hash_table_new_full(NULL, NULL, NULL, thread_free);
	process->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	epoll_ctl(self->sampler.fd, EPOLL_CTL_ADD, process->pidfd,
		  &(struct epoll_event){ .events = EPOLLIN | EPOLLONESHOT, .data.ptr = process });
	g_hash_table_insert(self->processes, GINT_TO_POINTER(pid), process);
	return process;
}

// Takes from /proc what records would have told.
static void process_learn(struct perf_sampler *self, struct process *process)
{
	g_autoptr(GArray) tids = proc_threads(process->pid);
	bool mapped = false;
	for (size_t i = 0; i < tids->len; i++) {
		pid_t tid = g_array_index(tids, pid_t, i);
		mapped = mapped || space_reload(process->space, tid);
		struct thread *thread = thread_get(self, process, tid);
		g_autofree char *name = file_text("/proc/%d/task/%d/comm", process->pid, tid);
		if (thread && name)
			track_set_name(thread->track, name);
	}
}

static const struct stack *stack_of_sample(struct perf_sampler *self, struct process *process)
{
	struct sample_space *space = process->space;
	const struct perf_sample *sample = &self->sample;
	struct walker *walker = self->sampling->walker;
	enum callgraph_mode mode = self->sampling->settings.callgraph;
	struct stack *stack;
	if (mode == CALLGRAPH_DWARF && sample->has_registers)
		stack = walk_copy(walker, space, &sample->registers, sample->stack,
				  sample->stack_size);
	else
		stack = walk_addresses(walker, space, sample->user, sample->user_count,
				       mode == CALLGRAPH_FRAME_POINTER &&
					       sample->kernel_count + sample->user_count <
						       KERNEL_CHAIN_LIMIT);
	process->in_exec &= stack->depth == 1 &&
			    stack->frames[0] == frames_mark(self->sampling->frames, MARK_UNKNOWN);
	if (process->in_exec)
		stack->frames[0] = frames_mark(self->sampling->frames, MARK_EXEC);
	if (self->sampling->settings.kernel == KERNEL_ONLY && sample->kernel_count)
		stack->depth = 0;
	walk_kernel(walker, sample->kernel, sample->kernel_count);
	return stack;
}

static void take_sample(struct perf_sampler *self, struct process *process,
			struct perf_record *record)
{
	struct thread *thread = thread_get(self, process, record->tid);
	size_t event = perf_rings_event(self->rings, record);
	if (!thread || (thread->event != NO_EVENT && thread->event != event))
		return;
	thread->event = event;
	// A counter that is still finding its rate fires far too often.
	if (self->attr.freq &&
	    record->time_ns - thread->sampled_ns < self->sampling->settings.period_ns / 2)
		return;
	thread->sampled_ns = record->time_ns;
	self->sampled_pid = process->pid;
	if (perf_sample_parse(&record->body, self->attr.sample_type, &self->sample))
		track_add(thread->track, record->time_ns, stack_of_sample(self, process), 1, false);
	else
		track_lose(thread->track, record->time_ns, 1);
}

static void take_fork(struct perf_sampler *self, struct process *parent, struct perf_record *record)
{
	pid_t pid = (pid_t)cursor_u32(&record->body);
	cursor_u32(&record->body);
	pid_t tid = (pid_t)cursor_u32(&record->body);
	if (pid != parent->pid && self->sampling->options->no_children)
		return;
	struct process *process = pid == parent->pid ? parent : process_add(self, pid, parent);
	const struct thread *creator = thread_get(self, parent, record->tid);
	const struct thread *thread = thread_get(self, process, tid);
	if (thread && creator)
		track_set_name(thread->track, track_name(creator->track));
}

static void take_name(struct perf_sampler *self, struct process *process,
		      struct perf_record *record)
{
	cursor_u32(&record->body);
	pid_t tid = (pid_t)cursor_u32(&record->body);
	if (record->misc & PERF_RECORD_MISC_COMM_EXEC) {
		process->in_exec = true;
		space_clear(process->space);
		g_hash_table_remove_all(process->threads);
	}
	const struct thread *thread = thread_get(self, process, tid);
	if (thread)
		track_set_name(thread->track, cursor_string(&record->body));
}

static void take_mapping(struct process *process, struct perf_record *record)
{
	struct mapping mapping;
	if (!perf_mapping_parse(&record->body, &mapping))
		return;
	space_map(process->space, &mapping);
	g_free(mapping.path);
}

static void take_loss(struct perf_sampler *self, struct process *process,
		      struct perf_record *record)
{
	uint64_t count = 0;
	if (record->type == PERF_RECORD_LOST) {
		cursor_u64(&record->body);
		self->lost_in_records += cursor_u64(&record->body);
		self->lost_records = true;
		if (self->lost_in_records <= self->lost_noted)
			return;
		count = self->lost_in_records - self->lost_noted;
		self->lost_noted += count;
	}
	// The ring is the CPU's, so the thread is only the likeliest one.
	const struct thread *thread = thread_get(self, process, record->tid);
	track_lose((thread ? thread : thread_get(self, process, process->pid))->track,
		   record->time_ns, count);
}

static void take_record(struct perf_record *record, void *context)
{
	struct perf_sampler *self = context;
	struct process *process = process_find(self, record->pid);
	if (!process) {
		if (self->sampling->options->no_children || record->pid <= 0)
			return;
		process = process_add(self, record->pid, NULL); // The news of its birth was lost.
		space_reload(process->space, record->tid);
	}
	if (record->type == PERF_RECORD_SAMPLE)
		take_sample(self, process, record);
	else if (record->type == PERF_RECORD_MMAP2)
		take_mapping(process, record);
	else if (record->type == PERF_RECORD_COMM)
		take_name(self, process, record);
	else if (record->type == PERF_RECORD_FORK)
		take_fork(self, process, record);
	else if (record->type == PERF_RECORD_EXIT)
		g_hash_table_remove(process->threads, GINT_TO_POINTER(record->tid));
	else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_THROTTLE)
		take_loss(self, process, record);
}

static void notice_ends(struct perf_sampler *self)
{
	struct epoll_event ready[64];
	int count = epoll_wait(self->sampler.fd, ready, G_N_ELEMENTS(ready), 0);
	for (int i = 0; i < count; i++)
		if (ready[i].data.ptr)
			((struct process *)ready[i].data.ptr)->ended_ns = clock_now_ns();
}

static void look_at_threads(struct perf_sampler *self, struct process *process)
{
	GHashTableIter threads;
	g_hash_table_iter_init(&threads, process->threads);
	for (struct thread *thread; g_hash_table_iter_next(&threads, NULL, (void **)&thread);)
		probe_look(&thread->probe, self->sampling, process->space, thread->track);
}

static void perf_poll(struct sampler *sampler)
{
	struct perf_sampler *self = (struct perf_sampler *)sampler;
	notice_ends(self);
	uint64_t read_to_ns = perf_rings_read(self->rings, take_record, self);
	uint64_t now = clock_now_ns();
	bool round_due = now >= self->round_ns;
	sampler->poll_at_ns = now + IDLE_POLL_NS;

	GHashTableIter processes;
	g_hash_table_iter_init(&processes, self->processes);
	for (struct process *process;
	     g_hash_table_iter_next(&processes, NULL, (void **)&process);) {
		if (process->ended_ns && process->ended_ns <= read_to_ns) {
			g_hash_table_iter_remove(&processes);
		} else if (process->pidfd < 0 && proc_has_ended(process->pid)) {
			process->ended_ns = clock_now_ns();
			sampler->poll_at_ns = 0;
		} else if (self->lost_records) {
			process_learn(self, process);
		} else if (round_due) {
			look_at_threads(self, process);
		}
	}
	self->lost_records = false;
	if (round_due)
		self->round_ns =
			probe_next_round(self->round_ns, now, self->sampling->settings.period_ns);
	sampler->poll_at_ns = MIN(sampler->poll_at_ns, self->round_ns);
	sampler->finished = !g_hash_table_size(self->processes);
}

static void perf_settle(struct sampler *sampler)
{
	struct perf_sampler *self = (struct perf_sampler *)sampler;
	perf_poll(sampler);
	sampler->fell_behind = self->lost_in_records || perf_rings_were_full(self->rings);
	uint64_t lost = perf_rings_lost(self->rings);
	if (lost <= self->lost_noted)
		return;
	// No record has told of these, so neither their thread nor their time is known.
	pid_t pid = self->sampled_pid;
	struct process *process = process_find(self, pid);
	struct sample_track *track = process ? thread_get(self, process, pid)->track :
					       track_new(self->sampling->history, pid, pid);
	track_lose(track, clock_now_ns(), lost - self->lost_noted);
	self->lost_noted = lost;
	if (!process)
		track_end(track);
}

// A thread started meanwhile by one that has no event yet would be missed, so look again.
static bool open_events(struct perf_sampler *self, struct perf_event_attr attr, pid_t pid,
			GError **error)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	for (unsigned pass = 0, before = UINT_MAX; pass < 4 && g_hash_table_size(seen) != before;
	     pass++) {
		before = g_hash_table_size(seen);
		g_autoptr(GArray) tids = proc_threads(pid);
		for (size_t i = 0; i < tids->len; i++) {
			pid_t tid = g_array_index(tids, pid_t, i);
			g_autoptr(GError) failure = NULL;
			if (g_hash_table_add(seen, GINT_TO_POINTER(tid)) &&
			    !perf_rings_add(self->rings, attr, tid, &failure) &&
			    !error_is(failure, ERROR_GONE)) {
				g_propagate_error(error, g_steal_pointer(&failure));
				return false;
			}
		}
	}
	return true;
}

static bool perf_add_process(struct sampler *sampler, pid_t pid, bool before_exec, GError **error)
{
	struct perf_sampler *self = (struct perf_sampler *)sampler;
	struct proc_status status;
	if (!proc_status_read(pid, &status) || status.kernel_thread || proc_has_ended(status.pid)) {
		refusal_explain(pid, proc_has_ended(pid) ? ESRCH : EPERM, error);
		return false;
	}
	if (process_find(self, status.pid))
		return true;
	struct perf_event_attr attr = self->attr;
	attr.disabled = attr.enable_on_exec = before_exec;
	size_t before = perf_rings_count(self->rings);
	if (!open_events(self, attr, status.pid, error)) {
		perf_rings_truncate(self->rings, before);
		return false;
	}
	struct process *process = process_add(self, status.pid, NULL);
	if (!before_exec)
		process_learn(self, process);
	self->round_ns = self->round_ns ?: probe_first_round(self->sampling->settings.period_ns);
	sampler->poll_at_ns = 0;
	sampler->finished = false;
	return true;
}

static void perf_free(struct sampler *sampler)
{
	struct perf_sampler *self = (struct perf_sampler *)sampler;
	perf_rings_free(self->rings);
	g_hash_table_unref(self->processes);
	fd_close(&sampler->fd);
	g_free(self);
}

struct sampler *perf_sampler_new(struct sampling *sampling, GError **error)
{
	struct sample_settings *settings = &sampling->settings;
	g_autoptr(perf_rings_t) rings = perf_rings_new(perf_event_ring_bytes(settings), error);
	struct perf_event_attr attr;
	if (!rings || !perf_event_choose(rings, sampling->options, settings, &attr, error))
		return NULL;
	struct perf_sampler *self = g_new0(struct perf_sampler, 1);
	self->sampler = (struct sampler){
		.name = "perf",
		.event = attr.type == PERF_TYPE_HARDWARE ? "cycles" : "cpu-clock",
		.counts_kernel = !attr.exclude_kernel,
		.fd = epoll_create1(EPOLL_CLOEXEC),
		.add_process = perf_add_process,
		.poll = perf_poll,
		.settle = perf_settle,
		.free = perf_free,
	};
	epoll_ctl(self->sampler.fd, EPOLL_CTL_ADD, perf_rings_fd(rings),
		  &(struct epoll_event){ .events = EPOLLIN });
	self->sampling = sampling;
	self->rings = g_steal_pointer(&rings);
	self->attr = attr;
	self->processes = g_hash_table_new_full(NULL, NULL, NULL, process_free);
	self->round_ns = settings->wall ? 0 : UINT64_MAX;
	return &self->sampler;
}
