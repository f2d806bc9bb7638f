// Acting on stops.
#include "target/target.h"

#include <linux/sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pace.h"
#include "target/proc.h"
#include "target/stop.h"
#include "target/stub.h"
#include "target/table.h"

#define PATIENCE_NS (2 * NS_PER_S)
#define LEAVING_NS (100 * NS_PER_MS)

// A child that halted before its parent announced it.
struct early_child {
	pid_t tid;
	uint64_t since_ns;
};

// Shared by all targets, as the waits are.
static GArray *early_children;
static GHashTable *dying; // Past their exit stop. A parent hears of the death once we take it.
static GQueue first_to_leave; // Of thread ids.
static uint64_t restart_due_ns = UINT64_MAX;

struct target *target_new(struct target_client *client, GError **error)
{
	if (stop_fd(error) < 0)
		return NULL;
	if (!dying) {
		dying = g_hash_table_new(NULL, NULL);
		early_children = g_array_new(false, false, sizeof(struct early_child));
	}
	struct target *target = g_new(struct target, 1);
	*target = (struct target){ client, g_ptr_array_new() };
	return target;
}

void target_free(struct target *target)
{
	if (!target)
		return;
	for (size_t i = 0; i < target->processes->len; i++)
		target_detach(target->processes->pdata[i]);
	uint64_t deadline = clock_now_ns() + PATIENCE_NS;
	while (target->processes->len && clock_now_ns() < deadline)
		target_wait(target, 10 * NS_PER_MS);
	// A thread that never stopped is let go by the kernel when this process ends.
	while (target->processes->len) {
		struct target_process *process = target->processes->pdata[0];
		table_remove_thread(process->threads->pdata[0]);
	}
	g_ptr_array_unref(target->processes);
	g_free(target);
}

bool target_is_empty(const struct target *target)
{
	return !target->processes->len && !g_hash_table_size(dying) && !early_children->len;
}

int target_fd(const struct target *target)
{
	return stop_fd(NULL);
}

uint64_t target_due_ns(const struct target *target)
{
	if (stop_may_be_waiting())
		return 0;
	return early_children->len ? MIN(restart_due_ns, clock_now_ns() + PATIENCE_NS) :
				     restart_due_ns;
}

void target_wake(void)
{
	kill(getpid(), SIGCHLD);
}

void target_interrupt(struct target_thread *thread)
{
	thread->halt_wanted = true;
	ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
}

static bool is_held_by_child(const struct target_thread *thread)
{
	return thread->vfork_child && table_find_thread(thread->vfork_child);
}

bool target_hold(const GPtrArray *threads, uint64_t timeout_ns)
{
	pace_set(PACE_PROMPT);
	uint64_t deadline = clock_now_ns() + timeout_ns;
	for (size_t i = 0; i < threads->len; i++) {
		struct target_thread *thread = threads->pdata[i];
		if (!is_held_by_child(thread) && stop_peek(thread->tid).kind == STOP_NONE)
			target_interrupt(thread);
		if (!thread->stopped_ticks && !is_held_by_child(thread))
			thread->stopped_ticks = clock_ticks();
	}
	for (size_t i = 0; i < threads->len; i++) {
		struct target_thread *thread = threads->pdata[i];
		if (!is_held_by_child(thread) &&
		    stop_await(thread->tid, deadline).kind == STOP_NONE)
			return false;
	}
	return true;
}

// An ignored signal is queued as long as the thread that it is sent to is traced, and it would
// interrupt a thread that has already been let go. So all stop, and those that children and other
// processes send signals to go first.
void target_detach(struct target_process *process)
{
	process->leaving = true;
	for (size_t i = 0; i < process->threads->len; i++) {
		struct target_thread *thread = process->threads->pdata[i];
		if (stop_peek(thread->tid).kind == STOP_NONE)
			target_interrupt(thread);
		if (process->threads->len > 1 && thread->has_forked)
			g_queue_push_head(&first_to_leave, GINT_TO_POINTER(thread->tid));
		else if (process->threads->len > 1 && thread->tid == process->pid)
			g_queue_push_tail(&first_to_leave, GINT_TO_POINTER(thread->tid));
	}
	if (process->threads->len > 1)
		target_hold(process->threads, LEAVING_NS);
}

// Goes on to a halt, before any instruction runs.
static void resume_to_halt(struct target_thread *thread)
{
	target_interrupt(thread);
	ptrace(PTRACE_CONT, thread->tid, 0, 0);
}

static void resume(struct target_thread *thread, struct stop stop, int signal)
{
	// Outside signal delivery, an interruption that is still to come could not be hidden.
	bool in_delivery = stop_is_halt(stop) || stop.kind == STOP_SIGNAL;
	if (in_delivery)
		transfer_resume(&thread->transfer, thread, signal);
	if (thread->process->leaving && (in_delivery || stop.kind == STOP_VFORK)) {
		if (ptrace(PTRACE_DETACH, thread->tid, 0, signal) == 0)
			table_remove_thread(thread);
		return;
	}
	if (thread->process->leaving) {
		resume_to_halt(thread);
		return;
	}
	// Any stop uses up a request for a halt.
	if (thread->halt_wanted)
		target_interrupt(thread);
	notify(thread, resuming);
	thread->stopped_ticks = 0;
	uint64_t deadline = thread->restart.deadline_ns;
	if (stop.kind == STOP_JOB_CONTROL) {
		ptrace(PTRACE_LISTEN, thread->tid, 0, 0);
	} else if (deadline) {
		if (thread->restart.waiting)
			restart_due_ns = MIN(restart_due_ns, deadline);
		ptrace(PTRACE_SYSCALL, thread->tid, 0, signal);
	} else {
		ptrace(PTRACE_CONT, thread->tid, 0, signal);
	}
}

static void on_halt(struct target_thread *thread, struct stop stop)
{
	pid_t tid = thread->tid;
	thread->halt_wanted = false;
	transfer_suspend(&thread->transfer, thread);
	restart_hide_interruption(thread);
	notify(thread, halted);
	// Remote calls may have led to another stop, which a later turn then acts on.
	stop = stop_peek(tid);
	if (stop_is_halt(stop))
		resume(thread, stop, 0);
}

enum glimpse target_glimpse(struct target_thread *thread, target_glimpse_fn *look)
{
	enum stop_kind kind = stop_peek(thread->tid).kind;
	if (kind == STOP_NONE)
		return GLIMPSE_NOT_YET;
	struct user_regs_struct r;
	if (kind != STOP_HALT || thread->process->leaving || thread->transfer.stub ||
	    thread->restart.deadline_ns || !target_registers(thread, &r) ||
	    (int64_t)r.orig_rax >= 0)
		return GLIMPSE_NEEDS_POLL;
	look(thread->process->target->client, thread, &r);
	thread->halt_wanted = false;
	ptrace(PTRACE_CONT, thread->tid, 0, 0);
	return GLIMPSE_TAKEN;
}

static void on_signal(struct target_thread *thread, struct stop stop)
{
	struct target_client *client = thread->process->target->client;
	siginfo_t info;
	if (ptrace(PTRACE_GETSIGINFO, thread->tid, 0, &info) < 0)
		return;
	transfer_suspend(&thread->transfer, thread);
	restart_hide_interruption(thread);
	bool deliver = !client->signal || client->signal(client, thread, &info);
	if (stop_peek(thread->tid).kind == STOP_SIGNAL)
		resume(thread, stop, deliver ? stop.signal : 0);
}

static struct clone_args clone_arguments(const struct target_thread *thread)
{
	struct clone_args args = { 0 };
	struct user_regs_struct r;
	if (!target_registers(thread, &r))
		return args;
	if (r.orig_rax == SYS_clone3)
		target_read(thread->process, r.rdi, &args, CLONE_ARGS_SIZE_VER0);
	else if (r.orig_rax == SYS_clone)
		args.flags = r.rdi;
	else if (r.orig_rax == SYS_vfork)
		args.flags = CLONE_VM | CLONE_VFORK;
	return args;
}

static bool claim_early_child(pid_t tid)
{
	for (size_t i = 0; i < early_children->len; i++) {
		if (g_array_index(early_children, struct early_child, i).tid == tid) {
			g_array_remove_index(early_children, i);
			return true;
		}
	}
	return false;
}

static void on_clone(struct target_thread *parent, struct stop stop)
{
	unsigned long tid;
	if (ptrace(PTRACE_GETEVENTMSG, parent->tid, 0, &tid) < 0)
		return;
	struct clone_args args = clone_arguments(parent);
	bool early = claim_early_child(tid);
	// A child that was killed at once may have been collected already.
	if (early || stop_peek(tid).kind != STOP_DEAD) {
		struct target_process *process = parent->process;
		if (!(args.flags & CLONE_THREAD)) {
			parent->has_forked = true;
			process = table_add_process(process->target, tid);
			process->leaving = parent->process->leaving;
			process->vdso_end = parent->process->vdso_end;
			process->trusted_filters = parent->process->trusted_filters;
		}
		struct target_thread *child = table_add_thread(process, tid);
		if (process != parent->process)
			table_open_memory(process);
		notify(parent, born, child,
		       (struct target_birth){ args.flags & CLONE_VM, stop.kind == STOP_VFORK,
					      args.stack_size });
		if (early)
			resume_to_halt(child);
	}
	parent->vfork_child = stop.kind == STOP_VFORK ? tid : 0;
	resume(parent, stop, 0);
}

static void on_exec(pid_t pid)
{
	unsigned long former = pid;
	ptrace(PTRACE_GETEVENTMSG, pid, 0, &former);
	g_hash_table_remove(dying, GINT_TO_POINTER(pid));
	struct target_thread *thread = table_find_thread(former);
	if (!thread) {
		ptrace(PTRACE_DETACH, pid, 0, 0);
		return;
	}
	struct target_process *process = thread->process;
	for (size_t i = process->threads->len; i-- > 0;)
		if (process->threads->pdata[i] != thread)
			table_remove_thread(process->threads->pdata[i]);
	table_rename_thread(thread, pid);
	table_open_memory(process);
	thread->restart = (struct restart){ 0 };
	thread->transfer = (struct transfer){ 0 };
	thread->stopped_ticks = clock_ticks();
	process->before_exec = false;
	stub_locate(process);
	notify(thread, exec);
	resume_to_halt(thread);
}

static void on_exit_stop(struct target_thread *thread)
{
	pid_t tid = thread->tid;
	notify(thread, exiting);
	g_hash_table_add(dying, GINT_TO_POINTER(tid));
	ptrace(PTRACE_CONT, tid, 0, 0);
	table_remove_thread(thread);
}

// A traced process is sent SIGCHLD even if it ignores it. The kernel wakes one thread for it, but
// another that we resume may take it first, and then the woken one fails with an EINTR that no
// stop shows. So every thread must be on its way to a halt.
static void prepare_parent(pid_t child)
{
	struct proc_status status;
	if (!proc_status_read(child, &status) || status.pid != child)
		return;
	struct target_process *parent = table_find_process(status.parent);
	if (!parent || parent->threads->len < 2 || !proc_status_read(parent->pid, &status) ||
	    proc_status_catches(&status, SIGCHLD))
		return;
	for (size_t i = 0; i < parent->threads->len; i++)
		target_interrupt(parent->threads->pdata[i]);
}

static void on_death(pid_t tid, struct target_thread *thread)
{
	prepare_parent(tid);
	stop_consume(tid);
	g_hash_table_remove(dying, GINT_TO_POINTER(tid));
	claim_early_child(tid);
	if (thread)
		table_remove_thread(thread);
}

static void on_stranger(struct stop stop)
{
	if (stop_is_halt(stop)) {
		stop_consume(stop.tid);
		struct early_child child = { stop.tid, clock_now_ns() };
		g_array_append_val(early_children, child);
	} else {
		ptrace(PTRACE_DETACH, stop.tid, 0, stop.kind == STOP_SIGNAL ? stop.signal : 0);
		g_hash_table_remove(dying, GINT_TO_POINTER(stop.tid));
		claim_early_child(stop.tid);
	}
}

static void act_on(struct stop stop)
{
	// The kernel takes no request for a thread whose id an exec changed until its stop is
	// taken.
	if (stop.kind == STOP_EXEC)
		stop_consume(stop.tid);
	struct target_thread *thread = table_find_thread(stop.tid);
	if (!thread && stop.kind != STOP_DEAD && stop.kind != STOP_EXEC) {
		on_stranger(stop);
		return;
	}
	if (thread && !thread->stopped_ticks)
		thread->stopped_ticks = clock_ticks();
	switch (stop.kind) {
	case STOP_NONE:
		break;
	case STOP_DEAD:
		on_death(stop.tid, thread);
		break;
	case STOP_HALT:
	case STOP_JOB_CONTROL:
		on_halt(thread, stop);
		break;
	case STOP_SIGNAL:
		on_signal(thread, stop);
		break;
	case STOP_SYSCALL:
		if (restart_follow(thread))
			resume_to_halt(thread);
		else
			resume(thread, stop, 0);
		break;
	case STOP_CLONE:
	case STOP_VFORK:
		on_clone(thread, stop);
		break;
	case STOP_VFORK_DONE:
		thread->vfork_child = 0;
		resume(thread, stop, 0);
		break;
	case STOP_EXEC:
		on_exec(stop.tid);
		break;
	case STOP_EXIT:
		on_exit_stop(thread);
		break;
	}
}

static void end_overdue_waits(uint64_t now)
{
	restart_due_ns = UINT64_MAX;
	g_autoptr(GList) threads = table_threads();
	for (GList *link = threads; link; link = link->next) {
		struct target_thread *thread = link->data;
		if (!thread->restart.waiting)
			continue;
		if (thread->restart.deadline_ns <= now)
			target_interrupt(thread);
		else
			restart_due_ns = MIN(restart_due_ns, thread->restart.deadline_ns);
	}
}

// A parent that is killed in mid-fork never announces its child.
static void release_orphans(uint64_t now)
{
	while (early_children->len) {
		struct early_child *child = &g_array_index(early_children, struct early_child, 0);
		if (now - child->since_ns < PATIENCE_NS)
			return;
		ptrace(PTRACE_DETACH, child->tid, 0, 0);
		g_array_remove_index(early_children, 0);
	}
}

static void let_first_ones_go(void)
{
	while (first_to_leave.length) {
		pid_t tid = GPOINTER_TO_INT(g_queue_pop_head(&first_to_leave));
		uint64_t deadline = clock_now_ns() + LEAVING_NS;
		const struct target_thread *thread;
		while ((thread = table_find_thread(tid)) && thread->process->leaving &&
		       !thread->vfork_child && clock_now_ns() < deadline)
			act_on(stop_await(tid, deadline));
	}
}

void target_poll(struct target *target)
{
	// Bounded, so that a storm of signals leaves time for other work.
	enum {
		MOST_STOPS = 4096
	};
	pace_set(PACE_PROMPT);
	stop_sleep(0);
	let_first_ones_go();
	for (int i = 0; i < MOST_STOPS; i++) {
		struct stop stop = stop_peek(0);
		if (stop.kind == STOP_NONE) {
			release_orphans(clock_now_ns());
			break;
		}
		act_on(stop);
	}
	uint64_t now = clock_now_ns();
	if (now >= restart_due_ns)
		end_overdue_waits(now);
}

void target_wait(struct target *target, uint64_t timeout_ns)
{
	uint64_t now = clock_now_ns(), due = target_due_ns(target);
	pace_set(PACE_PROMPT);
	if (due > now)
		stop_sleep(MIN(timeout_ns, due - now));
	target_poll(target);
}
