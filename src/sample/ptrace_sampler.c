// Samples without perf events: stops each running thread for a moment, and never a sleeping one.
#include "base/clock.h"
#include "base/io.h"
#include "base/pace.h"
#include "sample/probe.h"
#include "target/target.h"

// A stop costs a thread tens of microseconds.
#define LEAST_PTRACE_PERIOD_NS (100 * NS_PER_US)
#define SPIN_NS (150 * NS_PER_US)

struct sampled_thread {
	struct sample_track *track;
	struct sampler_probe probe;
	bool stop_asked;
};

// A sample whose thread has gone on.
struct caught {
	const struct target_thread *thread;
	struct unwind_registers registers;
	GBytes *capture;
};

struct ptrace_sampler {
	struct sampler sampler;
	struct target_client client;
	struct sampling *sampling;
	struct target *target;
	GArray *caught;
	uint64_t round_ns;
	unsigned failed_spins; // In a row.
};

static struct ptrace_sampler *sampler_of(struct target_client *client)
{
	return (void *)((char *)client - offsetof(struct ptrace_sampler, client));
}

static void read_name(const struct target_thread *thread)
{
	const struct sampled_thread *sampled = thread->data;
	g_autofree char *name =
		sampled ? file_text("/proc/%d/task/%d/comm", thread->process->pid, thread->tid) :
			  NULL;
	if (name)
		track_set_name(sampled->track, name);
}

static void begin_thread(struct ptrace_sampler *self, struct target_thread *thread, bool newborn)
{
	struct sampling *sampling = self->sampling;
	struct target_process *process = thread->process;
	if (thread->data || process->before_exec ||
	    (sampling->options->main_thread && thread->tid != process->pid))
		return;
	if (!process->data)
		process->data =
			space_new(sampling->frames, sampling->options->search, process->pid, NULL);
	struct sampled_thread *sampled = thread->data = g_new0(struct sampled_thread, 1);
	sampled->track = track_new(sampling->history, process->pid, thread->tid);
	probe_init(&sampled->probe, process->pid, thread->tid, newborn);
	sampled->probe.transfer = &thread->transfer;
	read_name(thread);
}

static void add_sample(struct sampling *sampling, const struct caught *caught)
{
	const struct target_thread *thread = caught->thread;
	struct sampled_thread *sampled = thread->data;
	struct sampler_probe *probe = &sampled->probe;
	uint64_t count = probe_take_running(probe, sampling->settings.period_ns);
	if (sampling->options->stacks_only)
		count = 1;
	if (count)
		track_add(sampled->track, probe->looked_ns,
			  walk_live(sampling->walker, thread->process->data, thread->tid,
				    &caught->registers, caught->capture, &probe->stack_top),
			  count, false);
}

static void add_caught_samples(struct ptrace_sampler *self)
{
	for (size_t i = 0; i < self->caught->len; i++) {
		struct caught *caught = &g_array_index(self->caught, struct caught, i);
		add_sample(self->sampling, caught);
		g_bytes_unref(caught->capture);
	}
	g_array_set_size(self->caught, 0);
}

static void end_thread(struct ptrace_sampler *self, struct target_thread *thread)
{
	add_caught_samples(self);
	struct sampled_thread *sampled = g_steal_pointer(&thread->data);
	if (!sampled)
		return;
	track_end(sampled->track);
	probe_clear(&sampled->probe);
	g_free(sampled);
}

static void on_born(struct target_client *client, struct target_thread *parent,
		    struct target_thread *child, struct target_birth birth)
{
	struct ptrace_sampler *self = sampler_of(client);
	if (child->process != parent->process && self->sampling->options->no_children)
		target_detach(child->process);
	else
		begin_thread(self, child, true);
}

static void on_exec(struct target_client *client, struct target_thread *thread)
{
	struct ptrace_sampler *self = sampler_of(client);
	end_thread(self, thread);
	space_free(g_steal_pointer(&thread->process->data));
	begin_thread(self, thread, false);
	struct sampled_thread *sampled = thread->data;
	if (sampled) // Opens its accounts.
		probe_take_running(&sampled->probe, self->sampling->settings.period_ns);
}

static void catch_thread(struct target_client *client, struct target_thread *thread,
			 const struct user_regs_struct *saved)
{
	struct ptrace_sampler *self = sampler_of(client);
	struct sampled_thread *sampled = thread->data;
	sampled->stop_asked = false;
	struct caught caught = { thread, unwind_registers_from_ptrace(saved), NULL };
	caught.capture = walk_capture(thread->tid, &caught.registers, sampled->probe.stack_top);
	if (caught.capture)
		g_array_append_val(self->caught, caught);
	else
		add_sample(self->sampling, &caught);
}

static void on_halted(struct target_client *client, struct target_thread *thread)
{
	const struct sampled_thread *sampled = thread->data;
	struct user_regs_struct saved;
	if (sampled && sampled->stop_asked && target_registers(thread, &saved))
		catch_thread(client, thread, &saved);
}

static bool on_signal(struct target_client *client, struct target_thread *thread,
		      const siginfo_t *info)
{
	struct source_host *host = sampler_of(client)->sampling->host;
	host->signal(host, thread->process->pid, thread->tid, info->si_signo, clock_now_ns());
	return true;
}

static void on_exiting(struct target_client *client, struct target_thread *thread)
{
	read_name(thread);
}

static void on_gone(struct target_client *client, struct target_thread *thread)
{
	end_thread(sampler_of(client), thread);
	if (thread->process->threads->len == 1)
		space_free(g_steal_pointer(&thread->process->data));
}

// The threads that are being sampled.
static GPtrArray *list_threads(const struct ptrace_sampler *self)
{
	GPtrArray *threads = g_ptr_array_new();
	const GPtrArray *processes = target_processes(self->target);
	for (size_t p = 0; p < processes->len; p++) {
		const struct target_process *process = processes->pdata[p];
		for (size_t t = 0; t < process->threads->len; t++)
			if (((struct target_thread *)process->threads->pdata[t])->data)
				g_ptr_array_add(threads, process->threads->pdata[t]);
	}
	return threads;
}

// Returns the threads that it asked to stop.
static GPtrArray *look_at_threads(struct ptrace_sampler *self)
{
	g_autoptr(GPtrArray) threads = list_threads(self);
	GPtrArray *stopping = g_ptr_array_new();
	for (size_t i = 0; i < threads->len; i++) {
		struct target_thread *thread = threads->pdata[i];
		struct sampled_thread *sampled = thread->data;
		if (sampled->stop_asked || !probe_look(&sampled->probe, self->sampling,
						       thread->process->data, sampled->track))
			continue;
		sampled->stop_asked = true;
		target_interrupt(thread);
		g_ptr_array_add(stopping, thread);
	}
	return stopping;
}

// A thread on another CPU stops sooner than this one could go to sleep and wake again, and it
// would stand still meanwhile. One on this CPU cannot stop until we sleep.
static void spin_for_stops(struct ptrace_sampler *self, GPtrArray *stopping)
{
	size_t asked = stopping->len;
	if (!asked || (self->failed_spins++ >= 3 && self->failed_spins % 16))
		return;
	enum glimpse outcome = GLIMPSE_NOT_YET;
	uint64_t end = clock_now_ns() + SPIN_NS;
	for (size_t turn = 0;
	     stopping->len && outcome != GLIMPSE_NEEDS_POLL && clock_now_ns() < end; turn++) {
		size_t i = turn % stopping->len;
		outcome = target_glimpse(stopping->pdata[i], catch_thread);
		if (outcome != GLIMPSE_NOT_YET)
			g_ptr_array_remove_index_fast(stopping, i);
	}
	if (stopping->len < asked)
		self->failed_spins = 0;
	// This also takes the signals of the stops so far, which would wake us for nothing.
	target_poll(self->target);
	if (stopping->len == asked)
		pace_step_aside();
}

static void ptrace_poll(struct sampler *sampler)
{
	struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
	target_poll(self->target);
	add_caught_samples(self);
	uint64_t now = clock_now_ns();
	if (now >= self->round_ns) {
		g_autoptr(GPtrArray) stopping = look_at_threads(self);
		spin_for_stops(self, stopping);
		add_caught_samples(self);
		self->round_ns =
			probe_next_round(self->round_ns, now, self->sampling->settings.period_ns);
	}
	sampler->poll_at_ns = MIN(self->round_ns, target_due_ns(self->target));
	sampler->finished = target_is_empty(self->target);
}

static void ptrace_settle(struct sampler *sampler)
{
	struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
	if (self->sampling->options->stacks_only) {
		g_autoptr(GPtrArray) stopping = look_at_threads(self);
		target_hold(stopping, NS_PER_S);
		target_poll(self->target);
		add_caught_samples(self);
	}
	g_autoptr(GPtrArray) threads = list_threads(self);
	for (size_t i = 0; i < threads->len; i++)
		read_name(threads->pdata[i]);
}

static bool ptrace_add_process(struct sampler *sampler, pid_t pid, bool before_exec, GError **error)
{
	struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
	struct target_process *process = target_add(self->target, pid, before_exec, error);
	if (!process)
		return false;
	for (size_t i = 0; i < process->threads->len; i++)
		begin_thread(self, process->threads->pdata[i], false);
	self->round_ns = self->round_ns ?: probe_first_round(self->sampling->settings.period_ns);
	sampler->poll_at_ns = 0;
	sampler->finished = false;
	return true;
}

static void ptrace_free(struct sampler *sampler)
{
	struct ptrace_sampler *self = (struct ptrace_sampler *)sampler;
	target_free(self->target);
	g_array_unref(self->caught);
	g_free(self);
}

struct sampler *ptrace_sampler_new(struct sampling *sampling, GError **error)
{
	struct sample_settings *settings = &sampling->settings;
	if (settings->kernel >= KERNEL_REQUIRED || settings->callgraph == CALLGRAPH_BRANCH_RECORD) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
			"%s takes perf events, and this recording samples with ptrace; leave it out",
			settings->kernel >= KERNEL_REQUIRED ? "tracing the kernel" :
							      "--callgraph-mode lbr");
		return NULL;
	}
	settings->period_ns = MAX(settings->period_ns,
				  settings->period_chosen ? LEAST_PTRACE_PERIOD_NS : NS_PER_MS);
	struct ptrace_sampler *self = g_new(struct ptrace_sampler, 1);
	*self = (struct ptrace_sampler){
		.sampler = { .name = "ptrace",
			     .event = "timer",
			     .counts_kernel = true,
			     .add_process = ptrace_add_process,
			     .poll = ptrace_poll,
			     .settle = ptrace_settle,
			     .free = ptrace_free },
		.client = { .born = on_born,
			    .exec = on_exec,
			    .halted = on_halted,
			    .signal = on_signal,
			    .exiting = on_exiting,
			    .gone = on_gone },
		.sampling = sampling,
		.round_ns = sampling->options->stacks_only ? UINT64_MAX : 0,
	};
	self->target = target_new(&self->client, error);
	if (!self->target) {
		g_free(self);
		return NULL;
	}
	self->caught = g_array_new(false, false, sizeof(struct caught));
	self->sampler.fd = target_fd(self->target);
	return &self->sampler;
}
