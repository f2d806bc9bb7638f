// Burns CPU time, or waits, in the place that its first argument names, for the milliseconds that
// the second gives.
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// The statement after a call keeps it from becoming a jump.
#define KEPT __attribute__((noinline))
#define AFTER_CALL() __asm__ volatile("" ::: "memory")

static long milliseconds;
static char **arguments;

static long now_ms(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void spin(long steps)
{
	for (long i = 0; i < steps; i++)
		AFTER_CALL();
}

static KEPT void burn(long duration)
{
	for (long end = now_ms(CLOCK_THREAD_CPUTIME_ID) + duration;
	     now_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
		spin(500000);
}

static KEPT void handler(int number)
{
	burn(milliseconds);
	AFTER_CALL();
}

static KEPT void in_signal(void)
{
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	AFTER_CALL();
}

// The way back from a handler as musl has it, without unwind rules.
void bare_restorer(void);
__asm__(".text; nop; bare_restorer: mov $15, %eax; syscall");

static KEPT void in_bare_signal(void)
{
	enum {
		HAS_RESTORER = 0x04000000
	};
	const uintptr_t action[] = { (uintptr_t)handler, HAS_RESTORER, (uintptr_t)bare_restorer,
				     0 };
	syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, sizeof(*action));
	raise(SIGUSR1);
	AFTER_CALL();
}

static KEPT void in_vdso(void)
{
	for (long end = now_ms(CLOCK_THREAD_CPUTIME_ID) + milliseconds;
	     now_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (int i = 0; i < 10000; i++)
			now_ms(CLOCK_MONOTONIC);
}

static KEPT int compare_slowly(const void *left, const void *right)
{
	burn(milliseconds);
	return left != right;
}

static KEPT void in_library(void)
{
	int pair[] = { 2, 1 };
	qsort(pair, 2, sizeof(*pair), compare_slowly);
}

static KEPT void recurse(int depth)
{
	volatile char room[1000];
	room[0] = 0;
	if (depth)
		recurse(depth - 1);
	else
		burn(milliseconds);
	room[1] = room[0];
}

static KEPT void in_depth(void)
{
	recurse(500);
	AFTER_CALL();
}

static KEPT void *in_thread(void *name)
{
	pthread_setname_np(pthread_self(), name);
	burn(milliseconds);
	return NULL;
}

static KEPT void in_child(void)
{
	burn(milliseconds);
	_exit(0);
}

// Prints a line once it has a thread and a child.
static KEPT void in_family(void)
{
	if (!fork())
		in_child();
	pthread_t thread;
	pthread_create(&thread, NULL, in_thread, "helper");
	puts("started");
	fflush(stdout);
	burn(milliseconds);
	pthread_join(thread, NULL);
	wait(NULL);
}

static KEPT void nap(long duration)
{
	char *volatile room = alloca(duration % 7 + 100);
	room[0] = 0;
	usleep(duration * 1000);
	AFTER_CALL();
}

// Prints how long it really took for each.
static KEPT void in_sleep(void)
{
	long start = now_ms(CLOCK_MONOTONIC);
	nap(milliseconds);
	long middle = now_ms(CLOCK_MONOTONIC);
	burn(milliseconds / 2);
	printf("nap %ld burn %ld\n", middle - start, now_ms(CLOCK_MONOTONIC) - middle);
}

static KEPT void in_kernel(void)
{
	for (long end = now_ms(CLOCK_THREAD_CPUTIME_ID) + milliseconds;
	     now_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
		munmap(mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
		       1 << 20);
}

// Writes a perf map with a malformed line, and prints its path.
static KEPT void in_generated(void)
{
	// push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
	static const uint8_t code[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
					0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof(code));
	mprotect(page, 4096, PROT_READ | PROT_EXEC);
	char path[64];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx %zx stale name\nnonsense\n%lx %zx JS:*made up\n", (uintptr_t)page,
		sizeof(code), (uintptr_t)page, sizeof(code));
	fclose(map);
	puts(path);
	for (long end = now_ms(CLOCK_THREAD_CPUTIME_ID) + milliseconds;
	     now_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
		((void (*)(long))page)(1000000);
}

// Each library that follows is loaded, run and unloaded, so the next takes its address.
static KEPT void in_plugins(void)
{
	for (char **path = arguments + 3; *path; path++) {
		void *library = dlopen(*path, RTLD_NOW);
		void (*work)(long) = (void (*)(long))dlsym(library, "plugin_entry");
		for (long end = now_ms(CLOCK_THREAD_CPUTIME_ID) + milliseconds;
		     now_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
			work(1000000);
		dlclose(library);
	}
}

static volatile sig_atomic_t signals_taken;

static void count_signal(int number)
{
	signals_taken++;
}

// Prints how many waits failed or ended early, and how many signals went astray.
static KEPT void in_waits(void)
{
	int poller = epoll_create1(0), failed = 0, sent = 0;
	signal(SIGUSR1, count_signal);
	for (long end = now_ms(CLOCK_MONOTONIC) + milliseconds; now_ms(CLOCK_MONOTONIC) < end;) {
		struct epoll_event event;
		spin(sent % 50 * 1000);
		long start = now_ms(CLOCK_MONOTONIC);
		failed += epoll_wait(poller, &event, 1, 1) != 0 || now_ms(CLOCK_MONOTONIC) == start;
		failed += usleep(20) != 0;
		sent += raise(SIGUSR1) == 0;
	}
	printf("failed %d astray %d\n", failed, sent - signals_taken);
}

// Prints how many large transfers came back short. The reader checks the bytes.
static KEPT void in_writes(void)
{
	static char data[1 << 20], other[1 << 20];
	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (char)(i % 251);
	int ends[2], cut = 0;
	if (pipe(ends) < 0)
		return;
	if (!fork()) {
		close(ends[1]);
		for (size_t at = 0, count; (count = read(ends[0], other, 4096)) > 0;
		     at = (at + count) % sizeof(data))
			if (count > sizeof(data) - at || memcmp(other, data + at, count) != 0)
				_exit(1);
		_exit(0);
	}
	int zeroes = open("/dev/zero", O_RDONLY), status;
	for (long end = now_ms(CLOCK_MONOTONIC) + milliseconds; now_ms(CLOCK_MONOTONIC) < end;) {
		cut += write(ends[1], data, sizeof(data)) != sizeof(data);
		cut += read(zeroes, other, sizeof(other)) != sizeof(other);
		cut += getrandom(other, 100000, 0) != 100000;
	}
	close(ends[1]);
	wait(&status);
	printf("short %d reader %d\n", cut, status);
}

KEPT void milestone(long number);
KEPT void milestone(long number)
{
	__asm__ volatile("" : : "r"(number));
}

static KEPT void in_stages(void)
{
	in_library();
	milestone(42);
	in_signal();
	AFTER_CALL();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} places[] = {
		{ "signal", in_signal },    { "vdso", in_vdso },
		{ "library", in_library },  { "depth", in_depth },
		{ "family", in_family },    { "sleep", in_sleep },
		{ "kernel", in_kernel },    { "generated", in_generated },
		{ "plugins", in_plugins },  { "waits", in_waits },
		{ "writes", in_writes },    { "stages", in_stages },
		{ "bare", in_bare_signal },
	};
	arguments = argv;
	milliseconds = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	for (size_t i = 0; argc > 1 && i < sizeof(places) / sizeof(*places); i++) {
		if (strcmp(argv[1], places[i].name) == 0) {
			places[i].run();
			return 0;
		}
	}
	return 2;
}
