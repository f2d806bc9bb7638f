// Lines that an optimiser leaves without a statement, or without code. Comments name them.
#include <stdio.h>

static volatile long sink;

__attribute__((noinline, used)) int check(int x)
{
	if (x < 0)
		return -1; // negative
	if (x == 77) {
		// before the rare
		puts("rare"); // rare
		return 2;
	}
	for (int i = 0; i < x; i++)
		sink += i;
	switch (x % 3) {
	case 0:
		sink = 5;
		break;
	case 1:
		return 9;
	default:
		break;
	}
	return 0; // zero
}

// between functions

__attribute__((unused)) static void dropped(void)
{
	sink++; // dropped
}

int main(void)
{
	for (int i = -1; i < 100; i++)
		check(i);
	return 0;
}
