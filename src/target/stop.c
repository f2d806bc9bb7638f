#include "target/stop.h"

#include <poll.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

static int signal_fd = -1;
static bool may_be_waiting;

int stop_fd(GError **error)
{
	if (signal_fd >= 0)
		return signal_fd;
	// With SIGCHLD ignored, as a parent may leave it, the kernel announces no stops.
	signal(SIGCHLD, SIG_DFL);
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	signal_fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	if (signal_fd < 0)
		error_set_errno(error, "cannot wait for the program");
	return signal_fd;
}

static enum stop_kind kind_of(int event, int signal)
{
	switch (event) {
	case 0:
		return signal == (SIGTRAP | 0x80) ? STOP_SYSCALL : STOP_SIGNAL;
	case PTRACE_EVENT_FORK:
	case PTRACE_EVENT_CLONE:
		return STOP_CLONE;
	case PTRACE_EVENT_VFORK:
		return STOP_VFORK;
	case PTRACE_EVENT_VFORK_DONE:
		return STOP_VFORK_DONE;
	case PTRACE_EVENT_EXEC:
		return STOP_EXEC;
	case PTRACE_EVENT_EXIT:
		return STOP_EXIT;
	default:
		return signal == SIGTRAP ? STOP_HALT : STOP_JOB_CONTROL;
	}
}

struct stop stop_peek(pid_t tid)
{
	siginfo_t info = { 0 };
	// A tracer is told of stops without WSTOPPED, which would add those of ordinary children.
	bool known =
		waitid(tid ? P_PID : P_ALL, tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
	if (!known && tid)
		return (struct stop){ STOP_DEAD, tid, 0 };
	if (!info.si_pid) {
		if (!tid)
			may_be_waiting = false;
		return (struct stop){ STOP_NONE, tid, 0 };
	}
	if (info.si_code != CLD_TRAPPED && info.si_code != CLD_STOPPED)
		return (struct stop){ STOP_DEAD, info.si_pid, 0 };
	int signal = info.si_status & 0xff;
	return (struct stop){ kind_of(info.si_status >> 8, signal), info.si_pid, signal };
}

void stop_consume(pid_t tid)
{
	siginfo_t info;
	waitid(P_PID, tid, &info, WEXITED | WNOHANG | __WALL);
}

struct stop stop_await(pid_t tid, uint64_t deadline_ns)
{
	for (;;) {
		struct stop stop = stop_peek(tid);
		uint64_t now = clock_now_ns();
		if (stop.kind != STOP_NONE || now >= deadline_ns)
			return stop;
		stop_sleep(MIN(deadline_ns - now, 10 * NS_PER_MS));
	}
}

void stop_sleep(uint64_t timeout_ns)
{
	struct timespec timeout = { timeout_ns / NS_PER_S, timeout_ns % NS_PER_S };
	struct signalfd_siginfo info;
	if (timeout_ns)
		ppoll(&(struct pollfd){ .fd = signal_fd, .events = POLLIN }, 1, &timeout, NULL);
	if (read(signal_fd, &info, sizeof(info)) > 0)
		may_be_waiting = true;
}

bool stop_may_be_waiting(void)
{
	return may_be_waiting;
}
