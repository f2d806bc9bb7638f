// Serves a round of quick calls and then `last` for each line of its input, beside a thread that
// does nothing. With an argument, it first starts that many such threads instead of one.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))

static volatile long sink;

KEPT void quick(long value)
{
	sink += value;
}

KEPT void last(long round)
{
	sink -= round;
}

static void *rest(void *unused)
{
	for (;;)
		pause();
	return unused;
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	for (long i = argc > 1 ? strtol(argv[1], NULL, 10) : 1; i > 0; i--) {
		pthread_t thread;
		pthread_create(&thread, NULL, rest, NULL);
	}
	puts("ready");
	char line[16];
	for (long round = 1; fgets(line, sizeof(line), stdin); round++) {
		for (long i = 0; i < 50000; i++)
			quick(i);
		last(round);
		puts("served");
	}
	return 0;
}
