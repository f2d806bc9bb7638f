#include "target/refusal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "target/proc.h"

static char *denial(const struct proc_status *status)
{
	g_autofree char *scope_text = file_text("/proc/sys/kernel/yama/ptrace_scope");
	long scope = scope_text ? strtol(scope_text, NULL, 10) : 0;
	struct proc_status own;
	if (scope >= 3)
		return g_strdup(
			"kernel.yama.ptrace_scope is 3, which forbids ptrace until the next "
			"boot; use --source sample");
	if (geteuid() != 0 && status->uid != geteuid())
		return g_strdup_printf(
			"it belongs to user %u, and tracing it takes CAP_SYS_PTRACE; "
			"run rearview with sudo",
			status->uid);
	if (geteuid() != 0 && scope > 0)
		return g_strdup_printf(
			"kernel.yama.ptrace_scope is %ld; run rearview with sudo, or "
			"allow it with `sudo sysctl kernel.yama.ptrace_scope=0`",
			scope);
	if (proc_status_read(getpid(), &own) && own.seccomp_mode)
		return g_strdup(
			"ptrace is forbidden, probably by the seccomp filter that rearview runs "
			"under; give the container CAP_SYS_PTRACE (`--cap-add SYS_PTRACE`), "
			"or use --source sample");
	return g_strdup("ptrace is forbidden: the process is not dumpable, or a security module "
			"objects; run rearview with CAP_SYS_PTRACE, for example with sudo");
}

void refusal_explain(pid_t pid, int number, GError **error)
{
	struct proc_status status;
	if (number == ESRCH || !proc_status_read(pid, &status)) {
		g_set_error(error, REARVIEW_ERROR, ERROR_GONE,
			    "there is no process %d; `ps -e` lists those that there are", pid);
	} else if (status.kernel_thread) {
		g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
			    "%d is a kernel thread, with no program to trace; `rearview sched` "
			    "shows when it runs",
			    pid);
	} else if (status.tracer) {
		g_autofree char *name = file_text("/proc/%d/comm", status.tracer);
		g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
			    "process %d is already traced by %s (pid %d); detach that first", pid,
			    name ? name : "a process", status.tracer);
	} else if (status.state == 'Z') {
		g_set_error(error, REARVIEW_ERROR, ERROR_GONE,
			    "process %d has already ended; its parent has not yet collected it",
			    pid);
	} else {
		g_autofree char *why = denial(&status);
		g_set_error(error, REARVIEW_ERROR, ERROR_DENIED, "cannot trace process %d: %s", pid,
			    why);
	}
}
