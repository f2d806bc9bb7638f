#include "record/checkup.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "pt/pmu.h"
#include "sched/states_probe.h"
#include "source/breakpoints.h"
#include "source/perf_rings.h"
#include "target/proc.h"
#include "target/refusal.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0"

static int reap(pid_t pid)
{
	int status = 0;
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM; // A seccomp filter may kill.
}

// One child traces another, as the keeper does. A program that rearview starts agrees to it.
static bool try_ptrace(bool agreed, GError **error)
{
	if (!proc_check_namespace(error))
		return false;
	int ready[2];
	if (pipe(ready) < 0)
		return fail_errno(error, "cannot make a pipe");
	pid_t subject = fork();
	if (subject == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (agreed)
			prctl(PR_SET_PTRACER, getppid());
		close(ready[1]);
		for (;;)
			pause();
	}
	close(ready[1]);
	char byte;
	bool waiting = subject > 0 && read(ready[0], &byte, 1) == 0;
	close(ready[0]);
	pid_t tracer = waiting ? fork() : -1;
	if (tracer == 0)
		_exit(ptrace(PTRACE_SEIZE, subject, 0, 0) == 0 ? 0 : errno);
	int number = tracer > 0 ? reap(tracer) : errno;
	if (tracer < 0)
		error_set_errno(error, "cannot start a process");
	else if (number)
		refusal_explain(subject, number, error);
	if (subject > 0) {
		kill(subject, SIGKILL);
		reap(subject);
	}
	return tracer > 0 && !number;
}

static bool check_run(const char **remark, GError **error)
{
	return try_ptrace(true, error);
}

static bool check_attach(const char **remark, GError **error)
{
	if (geteuid() != 0)
		*remark = "other users' processes take sudo";
	return try_ptrace(false, error);
}

static bool check_perf(const char **remark, GError **error)
{
	g_autoptr(perf_rings_t) rings = perf_rings_new(0, error);
	return rings;
}

static bool check_breakpoints(const char **remark, GError **error)
{
	if (!check_perf(remark, error))
		return false;
	g_auto(scoped_fd) fd = breakpoint_signal_at(getpid(), (uintptr_t)abort, SIGWINCH);
	return fd >= 0 ||
	       fail_with(error, ERROR_UNSUPPORTED,
			 "the kernel offers none (%s); triggers still work with --source calls",
			 g_strerror(errno));
}

static bool check_states(const char **remark, GError **error)
{
	return states_probe_switches(error);
}

static bool check_tracepoints(const char **remark, GError **error)
{
	return states_probe_tracepoints(error);
}

static bool check_tracefs(const char **remark, GError **error)
{
	return states_probe_instances(error);
}

static bool has_program(const char *name, const char *packages, GError **error)
{
	g_autofree char *path = g_find_program_in_path(name);
	return path || fail_with(error, ERROR_GONE, "%s is not in PATH; run `sudo apt install %s`",
				 name, packages);
}

static bool check_pt(const char **remark, GError **error)
{
	struct pt_pmu pmu;
	*remark = PT_UNTESTED_NOTICE;
	return pt_pmu_probe(&pmu, error) && check_perf(remark, error) &&
	       has_program("perf", "linux-perf", error);
}

static bool check_tsc(const char **remark, GError **error)
{
	g_autofree char *current = file_text(CLOCK_SOURCE "/current_clocksource");
	g_autofree char *available = file_text(CLOCK_SOURCE "/available_clocksource");
	if (g_strcmp0(current, "tsc") == 0)
		return true;
	g_auto(GStrv) names = g_strsplit(available ? available : "", " ", -1);
	return fail_with(error, ERROR_UNSUPPORTED,
			 "the kernel's clock source is %s, so times may disagree between CPUs; %s",
			 current ? current : "unknown",
			 g_strv_contains((const char *const *)names, "tsc") ?
				 "run `echo tsc | sudo tee " CLOCK_SOURCE "/current_clocksource`" :
				 "keep the program on one CPU with `taskset -c 0`");
}

static bool check_fzf(const char **remark, GError **error)
{
	return has_program("fzf", "fzf", error);
}

const struct check checks[] = {
	{ "ptrace_run", "ptrace, of started programs", "run, log", check_run },
	{ "ptrace_attach", "ptrace, of running processes", "attach, log --pid", check_attach },
	{ "perf_events", "perf events", "profile, --source sample", check_perf },
	{ "breakpoints", "hardware breakpoints", "triggers with --source sample or pt",
	  check_breakpoints },
	{ "context_switches", "context-switch records", "thread states", check_states },
	{ "tracepoints", "scheduler tracepoints", "who woke or preempted a thread",
	  check_tracepoints },
	{ "tracefs", "tracefs", "sched", check_tracefs },
	{ "intel_pt", "Intel PT", "--source pt", check_pt },
	{ "stable_tsc", "a stable TSC", "exact times of calls", check_tsc },
	{ "fzf", "fzf", "picking a process or a trigger", check_fzf },
	{ 0 },
};
