// Programs that give up rights, or rearrange their memory, after they have started.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

static TRACED void *newcomer(void *unused)
{
	LEAVES(10);
	return NULL;
}

// New threads and processes need rings, which may now be hard to give them.
static void go_on(void)
{
	int status;
	pthread_t threads[12];
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	for (int i = 0; i < 12; i++)
		CHECK(pthread_create(&threads[i], &small, newcomer, NULL) == 0);
	for (int i = 0; i < 12; i++)
		pthread_join(threads[i], NULL);
	pid_t child = fork();
	if (child == 0)
		_exit(newcomer(NULL) != NULL);
	waitpid(child, &status, 0);
	printf("child status %x\n", status);
	expect_calls_or_warning("newcomer", 13);
}

SCENARIO(stops_being_dumpable)
{
	CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
	go_on();
	printf("%d\n", prctl(PR_GET_DUMPABLE));
}

SCENARIO(changes_its_root_and_user)
{
	printf("%d ", chroot("."));
	printf("%d\n", setuid(65534));
	go_on();
}

SCENARIO(enters_new_namespaces)
{
	printf("%d\n", unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC));
	go_on();
}

static void filter_call(int call, unsigned action)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code }) == 0);
}

SCENARIO(enters_a_sandbox)
{
	filter_call(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS);
	filter_call(SYS_ftruncate, SECCOMP_RET_KILL_PROCESS);
	filter_call(SYS_mremap, SECCOMP_RET_TRAP);
	go_on();
}

// Without a tracer that asks for them, such calls fail with ENOSYS.
SCENARIO(hands_calls_to_a_tracer)
{
	filter_call(SYS_getppid, SECCOMP_RET_TRACE);
	printf("%ld\n", syscall(SYS_getppid));
	go_on();
}

// Strict mode also makes `rdtsc` fault.
SCENARIO(enters_strict_seccomp)
{
	expect_calls_or_warning("leaf", 3);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
	LEAVES(3);
	syscall(SYS_exit, 6);
}

SCENARIO(forbids_the_time_stamp_counter)
{
	CHECK(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
	LEAVES(3);
	expect_calls_or_warning("leaf", 3);
}

SCENARIO(locks_all_its_memory)
{
	printf("%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
	go_on();
}

SCENARIO(limits_its_address_space)
{
	CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){ 200 << 20, 200 << 20 }) == 0);
	go_on();
	void *memory = malloc(100 << 20);
	CHECK(memory != NULL);
	free(memory);
}

SCENARIO(debugs_its_child)
{
	int status;
	pid_t child = fork();
	if (child == 0) {
		printf("%ld\n", ptrace(PTRACE_TRACEME, 0, 0, 0));
		raise(SIGUSR1);
		_exit(newcomer(NULL) != NULL);
	}
	waitpid(child, &status, 0);
	printf("%x %ld\n", status, ptrace(PTRACE_CONT, child, 0, 0));
	waitpid(child, &status, 0);
	printf("%x\n", status);
	expect_calls_or_warning("newcomer", 1);
}
