// service [FEATURE...]: a process for attaching to, which checks all its own work.
//
// Lines on its input are commands. `check` waits until every thread has made progress, then prints
// "healthy" and how many waits were interrupted. `exec` has a thread run the program anew. At the
// end of the input it exits. Anything wrong makes it say so and abort.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traced.h"

struct task {
	const char *feature;
	void (*round)(void);
	pthread_t thread;
	atomic_long rounds;
	bool runs;
};

static char **arguments;
static uint64_t right_answer;
static atomic_int interruptions, signals_received;
static pthread_t signal_target;

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "service: wrong %s (%m)\n", what);
	abort();
}

static TRACED uint64_t mix(uint64_t value)
{
	return value * 6364136223846793005 + 1442695040888963407;
}

static TRACED uint64_t pick(uint64_t value)
{
	return value & 256 ? mix(value) : value ^ value >> 7;
}

static TRACED uint64_t walk(uint64_t value, int depth)
{
	if (depth == 0)
		return pick(value);
	uint64_t left = walk(value + 1, depth - 1);
	return left ^ mix(walk(left, depth - 1));
}

static TRACED void compute(void)
{
	require(walk(1, 10) == right_answer, "answer");
}

static void wait_and_count(long result)
{
	require(result >= 0 || errno == EINTR || errno == EAGAIN, "wait");
	interruptions += result < 0 && errno == EINTR;
}

static TRACED void wait_in_turn(void)
{
	static int epoll;
	if (!epoll)
		epoll = epoll_create1(0);
	struct epoll_event event;
	struct timespec time = { .tv_nsec = 1000000 };
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	wait_and_count(epoll_wait(epoll, &event, 1, 2));
	wait_and_count(poll(NULL, 0, 1));
	wait_and_count(nanosleep(&time, NULL));
	wait_and_count(sigtimedwait(&set, NULL, &time));
}

static TRACED void on_signal(int number, siginfo_t *info, void *context)
{
	require(info->si_int == signals_received && walk(2, 2) != 0, "signal");
	signals_received++;
}

// A signal that is lost stops this thread's progress, and one that comes twice is out of turn.
static TRACED void send_signal(void)
{
	int next = signals_received;
	pthread_sigqueue(signal_target, SIGRTMIN, (union sigval){ .sival_int = next });
	while (signals_received == next)
		usleep(200);
}

static TRACED void *compute_once(void *unused)
{
	compute();
	return NULL;
}

static TRACED void start_thread(void)
{
	pthread_t thread;
	require(pthread_create(&thread, NULL, compute_once, NULL) == 0, "thread");
	pthread_join(thread, NULL);
	usleep(200);
}

static TRACED void start_child(void)
{
	int status;
	pid_t child = fork();
	if (child == 0)
		_exit(walk(1, 10) != right_answer);
	require(waitpid(child, &status, 0) == child && status == 0, "child");
	usleep(1000);
}

static TRACED void compute_and_rest(void)
{
	for (int i = 0; i < 10; i++)
		compute();
	usleep(300);
}

static struct task tasks[] = {
	{ "busy", compute_and_rest }, { "busy", compute_and_rest }, { "busy", wait_in_turn },
	{ "busy", send_signal },      { "threads", start_thread },  { "children", start_child },
};

static const struct task *const tasks_end = tasks + sizeof(tasks) / sizeof(*tasks);

static void *run_task(void *data)
{
	for (struct task *task = data;; task->rounds++)
		task->round();
}

static bool has_feature(const char *feature)
{
	for (char **word = arguments + 1; *word; word++)
		if (strcmp(*word, feature) == 0)
			return true;
	return false;
}

// Gives `action` to a system call whose third argument has all of `bits`.
static void filter(int call, uint32_t bits, uint32_t action)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "filter");
}

static void confine(void)
{
	// Among those that Docker's or systemd's usual filters forbid.
	static const int unusual[] = { SYS_ptrace, SYS_process_vm_writev, SYS_perf_event_open,
				       SYS_bpf,	   SYS_userfaultfd,	  SYS_modify_ldt,
				       SYS_mount,  SYS_pidfd_getfd,	  SYS_io_uring_setup };
	for (size_t i = 0; has_feature("seccomp") && i < sizeof(unusual) / sizeof(*unusual); i++)
		filter(unusual[i], 0, SECCOMP_RET_KILL_PROCESS);
	if (has_feature("mdwe-filter")) {
		filter(SYS_mmap, PROT_WRITE | PROT_EXEC, SECCOMP_RET_ERRNO | EPERM);
		filter(SYS_mprotect, PROT_EXEC, SECCOMP_RET_ERRNO | EPERM);
	}
	if (has_feature("mdwe-prctl") && prctl(65 /* PR_SET_MDWE */, 1, 0, 0, 0) != 0)
		exit(77);
	if (has_feature("memfd-fails"))
		filter(SYS_memfd_create, 0, SECCOMP_RET_ERRNO | EPERM);
	if (has_feature("memfd-kills"))
		filter(SYS_memfd_create, 0, SECCOMP_RET_KILL_PROCESS);
}

static void *exec_anew(void *unused)
{
	execv("/proc/self/exe", arguments);
	abort();
}

static TRACED void check(void)
{
	compute();
	for (struct task *task = tasks; task < tasks_end; task++) {
		long rounds = task->rounds;
		while (task->runs && task->rounds == rounds)
			usleep(200);
	}
	printf("healthy %d\n", interruptions);
}

int main(int argc, char **argv)
{
	arguments = argv;
	setvbuf(stdout, NULL, _IOLBF, 0);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	right_answer = walk(1, 10);
	struct sigaction action = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO };
	sigaction(SIGRTMIN, &action, NULL);
	confine();
	for (struct task *task = tasks; task < tasks_end; task++) {
		signal_target = tasks[0].thread;
		task->runs = has_feature(task->feature);
		if (task->runs)
			require(pthread_create(&task->thread, NULL, run_task, task) == 0, "thread");
	}
	printf("ready %d\n", getpid());

	int epoll = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN };
	epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event);
	for (;;) {
		char line[16];
		pthread_t thread;
		wait_and_count(epoll_wait(epoll, &event, 1, -1));
		ssize_t size = read(STDIN_FILENO, line, sizeof(line));
		require(size >= 0, "read");
		if (size == 0)
			return 0;
		if (line[0] == 'c')
			check();
		else
			pthread_create(&thread, NULL, exec_anew, NULL);
	}
}
