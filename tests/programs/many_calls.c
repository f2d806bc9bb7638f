// One call that holds as many short ones as the argument says.
#include <stdlib.h>

#define KEPT __attribute__((noinline, used))

static volatile long sink;

KEPT void tiny(long value)
{
	sink += value;
}

KEPT void busy(long count)
{
	for (long i = 0; i < count; i++)
		tiny(i);
	sink = 0;
}

int main(int argc, char **argv)
{
	busy(argc > 1 ? strtol(argv[1], NULL, 10) : 0);
	return 0;
}
