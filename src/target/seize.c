// Taking hold of a running process.
#include <errno.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "target/proc.h"
#include "target/refusal.h"
#include "target/seccomp.h"
#include "target/stub.h"
#include "target/table.h"

enum {
	OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
		  PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXEC |
		  PTRACE_O_TRACEEXIT,
};

static struct target_process *take_over(struct target *target, struct target_process *process)
{
	if (process->target == target)
		return process;
	for (size_t i = 0; i < process->threads->len; i++) {
		struct target_thread *thread = process->threads->pdata[i];
		notify(thread, gone);
		thread->data = NULL;
	}
	g_ptr_array_remove(process->target->processes, process);
	g_ptr_array_add(target->processes, process);
	process->target = target;
	process->data = NULL;
	process->leaving = false;
	return process;
}

// Whether a thread that cannot be seized needs no seizing: it is ending, or it is the new child
// of a seized thread and will be announced by its parent.
static bool needs_no_seizing(pid_t tid)
{
	struct proc_status status;
	return !proc_status_read(tid, &status) || status.state == 'Z' || status.state == 'X' ||
	       status.tracer == gettid();
}

// Seizes the threads of `pid` that are not yet. `*process` is made with the first, if it is NULL.
static bool seize_threads(struct target *target, pid_t pid, bool halt,
			  struct target_process **process, GError **error)
{
	for (bool found = true; found;) {
		found = false;
		g_autoptr(GArray) tids = proc_threads(pid);
		for (size_t i = 0; i < tids->len; i++) {
			pid_t tid = g_array_index(tids, pid_t, i);
			if (table_find_thread(tid))
				continue;
			if (ptrace(PTRACE_SEIZE, tid, 0, OPTIONS) == 0) {
				*process = *process ? *process : table_add_process(target, pid);
				table_add_thread(*process, tid);
				found = true;
				continue;
			}
			int number = errno;
			if (!needs_no_seizing(tid)) {
				refusal_explain(tid, number, error);
				return false;
			}
		}
		for (size_t i = 0; halt && found && tids->len > 1 && i < (*process)->threads->len;
		     i++)
			target_interrupt((*process)->threads->pdata[i]);
	}
	return true;
}

bool target_add_latecomers(struct target_process *process, GError **error)
{
	return seize_threads(process->target, process->pid, false, &process, error);
}

struct target_process *target_add(struct target *target, pid_t pid, bool before_exec,
				  GError **error)
{
	struct proc_status status;
	if (!proc_status_read(pid, &status)) {
		refusal_explain(pid, ESRCH, error);
		return NULL;
	}
	pid = status.pid;
	struct target_process *process = table_find_process(pid);
	if (process)
		return take_over(target, process);
	if (!seize_threads(target, pid, target->client->halts_threads, &process, error)) {
		if (process)
			target_detach(process);
		return NULL;
	}
	if (!process) {
		refusal_explain(pid, EPERM, error);
		return NULL;
	}
	process->before_exec = before_exec;
	process->trusted_filters = seccomp_trusted_filters(&status);
	table_open_memory(process);
	stub_locate(process);
	return process;
}
