// Burns CPU time under known callers, and calls checkpoint() between the rounds.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "traced.h"

static volatile unsigned sink;

TRACED static void spin(clock_t until)
{
	while (clock() < until)
		for (int i = 0; i < 100000; i++)
			sink += i;
}

TRACED static void work(void)
{
	spin(clock() + CLOCKS_PER_SEC / 20);
	sink++;
}

TRACED static void checkpoint(void)
{
	sink++;
}

int main(int argc, char **argv)
{
	for (long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 2; rounds; rounds--) {
		work();
		checkpoint();
	}
	puts("done");
	return 7;
}
