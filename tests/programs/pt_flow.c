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

#include "traced.h"

static volatile int sink;

TRACED static int leaf(int n)
{
	sink += n;
	return sink & 7;
}

TRACED static int recurse(int n)
{
	if (n)
		sink = recurse(n - 1);
	return leaf(n) + 1;
}

static int ping(int n);

TRACED static int pong(int n)
{
	return n ? ping(n - 1) : leaf(n);
}

TRACED static int ping(int n)
{
	sink++;
	return pong(n);
}

// When optimised, a loop to its own first byte.
TRACED static void drain(volatile int *count)
{
	while (--*count)
		continue;
}

TRACED __attribute__((cold)) static void complain(int n)
{
	sink -= n;
}

TRACED static int mostly_warm(int n)
{
	int first = leaf(n);
	if (n % 5 == 4) {
		complain(first);
		first += leaf(n + 1);
	}
	return first + leaf(first);
}

TRACED static int choose(int n)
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

TRACED static int compare(const void *a, const void *b)
{
	return leaf(*(const int *)a) * 0 + *(const int *)a - *(const int *)b;
}

TRACED static size_t through_plt(const char *text)
{
	return strlen(text);
}

static int (*volatile chosen)(int) = choose;

TRACED static void round_of_calls(void)
{
	for (int i = 0; i < 12; i++)
		chosen(i);
	volatile int count = 20;
	drain(&count);
}

TRACED static void calls(void)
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

TRACED static void dive(int depth, int catch_at)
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

TRACED static void on_signal(int number)
{
	leaf(number);
	if (number == SIGUSR2)
		siglongjmp(escape, 1);
}

TRACED static void interrupted(int number)
{
	raise(number);
	sink = leaf(number);
}

TRACED static void jumps(void)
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

TRACED static void *worker(void *unused)
{
	for (int i = 0; i < 4; i++)
		round_of_calls();
	return unused;
}

TRACED static void threads(void)
{
	pthread_t workers[3];
	for (int i = 0; i < 3; i++)
		pthread_create(&workers[i], NULL, worker, NULL);
	round_of_calls();
	for (int i = 0; i < 3; i++)
		pthread_join(workers[i], NULL);
}

static ucontext_t contexts[3];

TRACED static void transfer(int from, int to)
{
	swapcontext(&contexts[from], &contexts[to]);
	sink++;
}

TRACED static void produce(void)
{
	for (int i = 0; i < 3; i++) {
		sink = ping(0);
		transfer(1, 0);
	}
}

TRACED static void producer(void)
{
	produce();
	sink++;
}

TRACED static void consumer(void)
{
	for (int i = 0; i < 3; i++) {
		sink = mostly_warm(i);
		transfer(2, 0);
	}
}

TRACED static void coroutines(void)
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

TRACED static void family(char *program)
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
