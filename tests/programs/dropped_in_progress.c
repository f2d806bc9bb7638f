// One thread waits within a call of `hot`, which the other calls without pause until a line of
// input comes. The first then returns, and calls `later` by way of `hot` again.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define KEPT __attribute__((noinline, used))

static volatile long sink;

KEPT int has_input(int timeout_ms)
{
	return poll(&(struct pollfd){ .events = POLLIN }, 1, timeout_ms) > 0;
}

KEPT void await_input(void)
{
	while (!has_input(-1))
		sink++;
}

KEPT void later(void)
{
	sink++;
}

KEPT void hot(void (*callee)(void))
{
	if (callee)
		callee();
	sink++;
}

KEPT void *worker(void *unused)
{
	hot(await_input);
	hot(later);
	sink++;
	return unused;
}

int main(void)
{
	setlinebuf(stdout);
	pthread_t thread;
	pthread_create(&thread, NULL, worker, NULL);
	while (!has_input(0)) {
		for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 20;)
			for (int i = 0; i < 100000; i++)
				hot(NULL);
		puts("served");
	}
	return pthread_join(thread, NULL);
}
