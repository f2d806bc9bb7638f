// Ways for control to move, each few enough instructions to be single-stepped.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

static volatile int sink;

KEPT static int leaf(int n)
{
	sink += n;
	return sink & 7;
}

KEPT static int recurse(int n)
{
	if (n)
		sink = recurse(n - 1);
	return leaf(n) + 1;
}

static int ping(int n);

KEPT static int pong(int n)
{
	return n ? ping(n - 1) : leaf(n);
}

KEPT static int ping(int n)
{
	sink++;
	return pong(n);
}

// When optimised, a loop to its own first byte.
KEPT static void drain(volatile int *count)
{
	while (--*count)
		continue;
}

KEPT __attribute__((cold)) static void complain(int n)
{
	sink -= n;
}

KEPT static int mostly_warm(int n)
{
	int first = leaf(n);
	if (n % 5 == 4) {
		complain(first);
		first += leaf(n + 1);
	}
	return first + leaf(first);
}

KEPT static int choose(int n)
{
	switch (n % 6) {
	case 0:
		return leaf(n) + 1;
	case 1:
		return recurse(2) + 2;
	case 2:
		return ping(3);
	case 3:
		return mostly_warm(n) * 3;
	case 4:
		return n * 7;
	default:
		return mostly_warm(4) - 1;
	}
}

KEPT static int compare(const void *a, const void *b)
{
	return leaf(*(const int *)a) * 0 + *(const int *)a - *(const int *)b;
}

KEPT static size_t through_plt(const char *text)
{
	return strlen(text);
}

static int (*volatile chosen)(int) = choose;

KEPT static void round_of_calls(void)
{
	for (int i = 0; i < 12; i++)
		chosen(i);
	volatile int count = 20;
	drain(&count);
}

KEPT static void calls(void)
{
	for (int i = 0; i < 8; i++)
		round_of_calls();
	recurse(100); // Deeper than the hardware's stack of return addresses.
	int numbers[] = { 4, 1, 3, 2 };
	qsort(numbers, 4, sizeof(*numbers), compare);
	sink = (int)through_plt("text");
	struct timespec now;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	sink = getppid();
}

static jmp_buf target;

KEPT static void dive(int depth, int catch_at)
{
	if (depth == catch_at && setjmp(target)) {
		leaf(depth);
	} else if (depth < 6) {
		dive(depth + 1, catch_at);
	} else {
		longjmp(target, 1);
	}
	sink++;
}

static sigjmp_buf escape;

KEPT static void on_signal(int number)
{
	leaf(number);
	if (number == SIGUSR2)
		siglongjmp(escape, 1);
}

KEPT static void interrupted(int number)
{
	raise(number);
	sink = leaf(number);
}

KEPT static void jumps(void)
{
	dive(0, 0);
	dive(0, 3);
	signal(SIGUSR1, on_signal);
	signal(SIGUSR2, on_signal);
	interrupted(SIGUSR1);
	if (!sigsetjmp(escape, 1))
		interrupted(SIGUSR2);
	sink = recurse(1);
}

KEPT static void *worker(void *unused)
{
	for (int i = 0; i < 4; i++)
		round_of_calls();
	return unused;
}

KEPT static void threads(void)
{
	pthread_t workers[3];
	for (int i = 0; i < 3; i++)
		pthread_create(&workers[i], NULL, worker, NULL);
	round_of_calls();
	for (int i = 0; i < 3; i++)
		pthread_join(workers[i], NULL);
}

static ucontext_t contexts[3];

KEPT static void transfer(int from, int to)
{
	swapcontext(&contexts[from], &contexts[to]);
	sink++;
}

KEPT static void produce(void)
{
	for (int i = 0; i < 3; i++) {
		sink = ping(0);
		transfer(1, 0);
	}
}

KEPT static void producer(void)
{
	produce();
	sink++;
}

KEPT static void consumer(void)
{
	for (int i = 0; i < 3; i++) {
		sink = mostly_warm(i);
		transfer(2, 0);
	}
}

KEPT static void coroutines(void)
{
	static char stacks[3][1 << 16];
	for (int i = 1; i < 3; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack =
			(stack_t){ .ss_sp = stacks[i], .ss_size = sizeof(stacks[i]) };
		contexts[i].uc_link = &contexts[0];
		makecontext(&contexts[i], i == 1 ? producer : consumer, 0);
	}
	for (int i = 0; i < 8; i++) {
		transfer(0, 1 + i % 2);
		sink = recurse(0);
	}
}

KEPT static void family(char *program)
{
	if (!fork()) {
		sink = recurse(2);
		execl(program, program, "once", NULL);
	}
	wait(NULL);
	sink = ping(1);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "calls";
	if (!strcmp(mode, "calls"))
		calls();
	else if (!strcmp(mode, "jumps"))
		jumps();
	else if (!strcmp(mode, "threads"))
		threads();
	else if (!strcmp(mode, "coroutines"))
		coroutines();
	else if (!strcmp(mode, "family"))
		family(argv[0]);
	else
		round_of_calls();
	_exit(0);
}
