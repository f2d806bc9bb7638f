// Programs that get at the probes' memory, or at patched code, behind the tracer's back.
#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

enum {
	PAGE = 4096,
	STACK_BYTES = 1 << 16,
	SKIPPED = 77
};

// A wild write over both positions in the header of the thread's ring.
SCENARIO(scribbles_on_ring)
{
	volatile uint64_t *header = NULL;
	CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &header) == 0 && header);
	header[0] = -32;
	header[1] = -64;
	__asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(7) : "memory");
}

struct shared {
	atomic_long rounds;
	atomic_bool done;
};

static int work(void *data)
{
	struct shared *shared = data;
	while (!shared->done) {
		LEAVES(1);
		shared->rounds++;
		usleep(1000);
	}
	return 0;
}

static char *spare_stack(void)
{
	static _Alignas(16) char stack[STACK_BYTES];
	return stack + sizeof(stack);
}

// Says that it is ready, and after a line of input sees that work() still goes on.
static void supervise(struct shared *shared)
{
	puts("ready");
	getchar();
	for (long until = shared->rounds + 3; shared->rounds < until;)
		usleep(1000);
	shared->done = true;
}

SCENARIO(shares_memory_with_a_child)
{
	static struct shared shared;
	int status;
	CHECK(clone(work, spare_stack(), CLONE_VM | SIGCHLD, &shared) > 0);
	supervise(&shared);
	CHECK(wait(&status) > 0 && status == 0);
}

static bool is_traced(void)
{
	char text[4096] = "";
	int fd = open("/proc/thread-self/status", O_RDONLY);
	CHECK(read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	return !strstr(text, "TracerPid:\t0\n");
}

static struct shared late;

// The kernel stores the descriptor after it has decided whether the thread is traced, and before
// it lists it.
static void *start_slowly(void *page)
{
	if (clone(work, spare_stack(),
		  CLONE_VM | CLONE_FILES | CLONE_THREAD | CLONE_SIGHAND | CLONE_PIDFD, &late,
		  page) < 0)
		exit(SKIPPED);
	for (;;)
		pause();
}

static void *let_it_finish(void *faults)
{
	while (!is_traced())
		usleep(1000);
	usleep(30000);
	close(*(int *)faults);
	return NULL;
}

// A tracer comes in the middle of a clone(), which waits for a page until then.
SCENARIO(starts_a_thread_slowly)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int faults = syscall(SYS_userfaultfd, 0);
	struct uffdio_register range = { { (uintptr_t)page, PAGE }, UFFDIO_REGISTER_MODE_MISSING };
	if (faults < 0 || ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }) < 0 ||
	    ioctl(faults, UFFDIO_REGISTER, &range) < 0)
		exit(SKIPPED);
	pthread_t thread;
	struct uffd_msg fault;
	CHECK(pthread_create(&thread, NULL, start_slowly, page) == 0);
	CHECK(read(faults, &fault, sizeof(fault)) == sizeof(fault));
	CHECK(pthread_create(&thread, NULL, let_it_finish, &faults) == 0);
	supervise(&late);
}
