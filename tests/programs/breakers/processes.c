// Children, and what a process can see of its own surroundings.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

static char *const child_command[] = { "processes", "child_program", NULL };

static void reap(pid_t child)
{
	int status;
	CHECK(child > 0 && waitpid(child, &status, 0) == child);
	printf("child status %x\n", status);
}

static TRACED void in_child(void)
{
	LEAVES(7);
}

SCENARIO(child_program)
{
	in_child();
	expect_under("leaf", "in_child", 7);
}

SCENARIO(forks)
{
	for (int i = 0; i < 3; i++) {
		pid_t child = fork();
		if (child == 0) {
			in_child();
			_exit(i);
		}
		LEAVES(100);
		reap(child);
	}
	expect_under("in_child", "forks", 3);
	expect_under("leaf", "in_child", 21);
	expect_under("leaf", "forks", 300);
}

SCENARIO(vforks)
{
	for (volatile int i = 0; i < 2; i++) {
		// NOLINTBEGIN(clang-analyzer-*fork): sharing the stack is what is under test.
		pid_t child = vfork();
		if (child == 0) {
			in_child();
			if (i)
				execv("/proc/self/exe", child_command);
			_exit(9);
		}
		// NOLINTEND(clang-analyzer-*fork)
		reap(child);
		LEAVES(1);
	}
	expect_under("leaf", "in_child", 14);
	expect_under("leaf", "vforks", 2);
}

SCENARIO(spawns)
{
	pid_t child;
	printf("%d\n", posix_spawn(&child, "/nonexistent", NULL, NULL, child_command, environ));
	CHECK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, child_command, environ) == 0);
	reap(child);
	printf("%x\n", system("/proc/$PPID/exe child_program; exit 3"));
	LEAVES(1);
	expect_under("leaf", "spawns", 1);
}

SCENARIO(execs)
{
	printf("%d\n", execv("/nonexistent", child_command));
	LEAVES(2);
	expect_under("leaf", "execs", 2);
	execv("/proc/self/exe", child_command);
}

SCENARIO(becomes_a_daemon)
{
	int ended[2];
	CHECK(pipe(ended) == 0);
	pid_t child = fork();
	if (child == 0) {
		if (setsid() > 0 && fork() == 0)
			in_child();
		_exit(0);
	}
	reap(child);
	close(ended[1]);
	CHECK(read(ended[0], &child, 1) == 0);
	expect_under("leaf", "in_child", 7);
}

SCENARIO(closes_every_descriptor)
{
	CHECK(close_range(3, ~0U, 0) == 0);
	int files[8];
	for (int i = 0; i < 8; i++)
		files[i] = memfd_create("own", 0);
	LEAVES(20000);
	for (int i = 0; i < 8; i++) {
		struct stat status;
		CHECK(fstat(files[i], &status) == 0);
		printf("descriptor %d has %ld bytes\n", files[i], status.st_size);
	}
	expect_under("leaf", "closes_every_descriptor", 20000);
}

static void print_status_lines(const char *start)
{
	char line[256];
	FILE *status = fopen("/proc/self/status", "r");
	while (fgets(line, sizeof(line), status))
		if (strncmp(line, start, strlen(start)) == 0)
			fputs(line, stdout);
	fclose(status);
}

SCENARIO(sees_the_same_surroundings)
{
	for (char **variable = environ; *variable; variable++)
		puts(*variable);
	for (int fd = 0; fd < 1024; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			printf("descriptor %d, flags %x\n", fd, fcntl(fd, F_GETFL));
	const char *facts[] = { "Name",	  "Umask",  "Threads", "SigPnd",     "ShdPnd",	"SigBlk",
				"SigIgn", "SigCgt", "CapEff",  "NoNewPrivs", "Seccomp", "Cpus_" };
	for (size_t i = 0; i < sizeof(facts) / sizeof(*facts); i++)
		print_status_lines(facts[i]);
	for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
		struct rlimit limit;
		getrlimit(resource, &limit);
		printf("limit %d: %lu %lu\n", resource, limit.rlim_cur, limit.rlim_max);
	}
	printf("personality %x, dumpable %d, priority %d, slack %d\n", personality(~0U),
	       prctl(PR_GET_DUMPABLE), getpriority(PRIO_PROCESS, 0), prctl(PR_GET_TIMERSLACK));
	printf("no children: %d\n", waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
	LEAVES(1);
	expect_calls("leaf", 1);
}

static void fork_a_child(void)
{
	pid_t child = fork();
	if (child == 0) {
		in_child();
		_exit(0);
	}
	reap(child);
	expect_calls_or_warning("in_child", 1);
}

static TRACED void afterwards(void)
{
	SMALLEST_BODY();
}

// In these two the child may go unrecorded, since its limits leave no way to make a ring.
SCENARIO(has_no_descriptor_to_spare)
{
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 3 }) == 0);
	fork_a_child();
	afterwards();
	expect_under("afterwards", "has_no_descriptor_to_spare", 1);
}

SCENARIO(may_write_no_file)
{
	CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 0, 0 }) == 0);
	fork_a_child();
	afterwards();
	expect_under("afterwards", "may_write_no_file", 1);
}

SCENARIO(grows_its_heap)
{
	char *start = sbrk(0);
	for (int i = 0; i < 12; i++)
		CHECK(sbrk(256 << 20) != (void *)-1);
	CHECK(brk(start) == 0);
	LEAVES(1);
	expect_calls("leaf", 1);
}

SCENARIO(makes_its_own_code)
{
	// sub $8, %rsp; call *%rsi; add $8, %rsp; ret
	static const char code[] = "\x48\x83\xec\x08\xff\xd6\x48\x83\xc4\x08\xc3";
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof(code));
	CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
	printf("%ld\n", ((long (*)(long, long (*)(long)))page)(4, leaf));
	expect_under("leaf", "makes_its_own_code", 1);
}
