// Workloads whose scheduling is known. Each thread prints, as it ends, what the kernel has counted:
// "NAME TID CPU_NS SWITCHES".
//
//	scheduled volley COUNT [US]	two threads wake each other, after that much work (20)
//	scheduled naps COUNT [SECONDS]	calls of nap(), and after that many seconds as many again
//	scheduled rivals MS		two threads compete for one CPU
//	scheduled spin MS		one thread uses that much CPU time
//	scheduled family		a child of vfork() holds its parent in uninterruptible sleep
//	scheduled idle			a thread sleeps for good, and one echoes lines
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long amount, turn_us = 20;
static int there[2], back[2];

static long cpu_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void *account(const char *name)
{
	struct rusage usage;
	getrusage(RUSAGE_THREAD, &usage);
	printf("%s %d %ld %ld\n", name, gettid(), cpu_ns(), usage.ru_nvcsw + usage.ru_nivcsw);
	fflush(stdout);
	return NULL;
}

static void burn(long ns)
{
	for (long until = cpu_ns() + ns; cpu_ns() < until;)
		for (volatile int i = 0; i < 10000; i++)
			;
}

static void *volley(void *name)
{
	prctl(PR_SET_NAME, name);
	int serves = strcmp(name, "ping") == 0;
	char ball = 0;
	for (long i = 0; i < amount; i++) {
		if (!serves && read(there[0], &ball, 1) != 1)
			abort();
		burn(turn_us * 1000);
		if (write(serves ? there[1] : back[1], &ball, 1) != 1 ||
		    (serves && read(back[0], &ball, 1) != 1))
			abort();
	}
	return account(name);
}

static void *spin(void *name)
{
	// Cut at 15 bytes, this ends in half a character.
	prctl(PR_SET_NAME, strcmp(name, "second") == 0 ? "éééééééé" : name);
	burn(amount * 1000000);
	return account(name);
}

// As little as can be lies between its ends and the kernel.
__attribute__((noinline)) static long nap(void)
{
	static const struct timespec length = { 0, 200000 };
	long result = SYS_nanosleep;
	__asm__ volatile("syscall" : "+a"(result) : "D"(&length), "S"(0) : "rcx", "r11", "memory");
	return result;
}

static void *sleep_for_good(void *name)
{
	prctl(PR_SET_NAME, name);
	account(name);
	for (;;)
		pause();
}

static void run_pair(void *(*work)(void *), char *first, char *second)
{
	pthread_t threads[2];
	pthread_create(&threads[0], NULL, work, first);
	pthread_create(&threads[1], NULL, work, second);
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}

static void stay_on_this_cpu(void)
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
}

static int hold_parent(void *unused)
{
	return usleep(50000);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	amount = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	if (strcmp(mode, "volley") == 0 && pipe(there) == 0 && pipe(back) == 0) {
		turn_us = argc > 3 ? strtol(argv[3], NULL, 10) : turn_us;
		run_pair(volley, "ping", "pong");
	} else if (strcmp(mode, "rivals") == 0) {
		stay_on_this_cpu();
		run_pair(spin, "first", "second");
	} else if (strcmp(mode, "spin") == 0) {
		spin("spinner");
	} else if (strcmp(mode, "naps") == 0) {
		for (long i = 0; i < 2 * amount; i++)
			if (nap() || (i == amount && argc > 3 && sleep(strtol(argv[3], NULL, 10))))
				return 1;
	} else if (strcmp(mode, "family") == 0) {
		static char stack[1 << 16];
		pid_t child =
			clone(hold_parent, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, NULL);
		printf("child %d 0 0\n", waitpid(child, NULL, 0));
	} else if (strcmp(mode, "idle") == 0) {
		pthread_t thread;
		pthread_create(&thread, NULL, sleep_for_good, "sleeper");
		for (char line[100]; fgets(line, sizeof(line), stdin); fflush(stdout))
			fputs(line, stdout);
	} else {
		return 2;
	}
	account("main");
}
