// System calls that a tracer's stops fall into at an awkward moment.
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

static long voluntary_switches(void)
{
	struct rusage usage;
	CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
	return usage.ru_nvcsw;
}

// The kernel sends SIGPIPE with the short count, and a tracer is told of it even if it is ignored.
SCENARIO(reader_leaves)
{
	static char data[1 << 20];
	int ends[2];
	signal(SIGPIPE, SIG_IGN);
	CHECK(pipe(ends) == 0);
	if (fork() == 0) {
		for (int waiting = 0; !waiting; usleep(1000))
			ioctl(ends[0], FIONREAD, &waiting);
		_exit(0);
	}
	close(ends[0]);
	ssize_t count = write(ends[1], data, sizeof(data));
	CHECK(count > 0 && count < (ssize_t)sizeof(data));
	CHECK(write(ends[1], data, 1) < 0 && errno == EPIPE);
	wait(NULL);
}

static void work_without_system_calls(int number)
{
	for (volatile long i = 0; i < 100000000; i++)
		;
}

// The wait's deadline passes while the handler that ended it still runs.
SCENARIO(handler_outlasts_wait)
{
	struct epoll_event event;
	int waiter = epoll_create1(0);
	signal(SIGALRM, work_without_system_calls);
	long switches;
	do {
		switches = voluntary_switches();
		setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 5000 }, NULL);
	} while (epoll_wait(waiter, &event, 1, 10) == 0);
	CHECK(errno == EINTR && voluntary_switches() - switches < 50);
}

// The wait's deadline passes while the process is stopped.
SCENARIO(stop_outlasts_wait)
{
	struct epoll_event event;
	int waiter = epoll_create1(0);
	pid_t parent = getpid();
	if (fork() == 0) {
		usleep(50000);
		kill(parent, SIGSTOP);
		usleep(400000);
		kill(parent, SIGCONT);
		_exit(0);
	}
	long switches = voluntary_switches();
	CHECK(epoll_wait(waiter, &event, 1, 300) == 0 || errno == EINTR);
	CHECK(voluntary_switches() - switches < 50);
	wait(NULL);
}
