// A function that has a symbol, and is inlined too.
static volatile long sink;

extern inline __attribute__((always_inline)) void both(int value)
{
	sink += value;
}

__attribute__((noinline)) void holder(int value)
{
	both(value);
}

int main(int count, char **words)
{
	holder(count);
	return 0;
}
