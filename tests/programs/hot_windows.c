// Calls start() and stop() as fast as it can, and outside() only after a stop().
#include <stdio.h>

#define KEPT __attribute__((noinline, used))

static volatile long sink;

KEPT void start(void)
{
	sink++;
}

KEPT void stop(void)
{
	sink--;
}

KEPT void outside(void)
{
	for (int i = 0; i < 1000; i++)
		sink += i;
}

int main(void)
{
	setlinebuf(stdout);
	for (long i = 1;; i++) {
		start();
		stop();
		if (i % 2000 == 0)
			outside();
		if (i % 2000000 == 0)
			puts("served");
	}
}
