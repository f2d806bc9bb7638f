// Serves requests until its input ends. Each makes many calls of a tiny function and one of a
// long one. For the tests of the budget.
#include <poll.h>
#include <stdio.h>

#define KEPT __attribute__((noinline, used))

static volatile long sink;

KEPT void tiny(long value)
{
	sink += value;
}

KEPT void lengthy(void)
{
	for (long i = 0; i < 100000; i++)
		sink += i;
}

KEPT void request(void)
{
	long before = sink;
	for (long i = 0; i < 2000; i++)
		tiny(i);
	if (sink - before != 1999000)
		puts("wrong");
	lengthy();
	sink = 0;
}

int main(void)
{
	setlinebuf(stdout);
	for (long served = 0; poll(&(struct pollfd){ .events = POLLIN }, 1, 0) == 0; served++) {
		request();
		if (served % 500 == 0)
			puts("served");
	}
	return 0;
}
