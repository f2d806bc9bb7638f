// call_loop CALLS ROUNDS: prints, for each round, the nanoseconds that one call of a small function
// takes, and those of two readings of the TSC.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Long enough for its entry and its exit to need a trampoline each.
uint64_t work(uint64_t value);
__attribute__((noinline)) uint64_t work(uint64_t value)
{
	__asm__ volatile(".rept 12; lea 1(%0), %%rcx; .endr" : "+r"(value) : : "rcx", "cc");
	return value & 1 ? value : (uint64_t)time(NULL);
}

static inline double now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	long calls = strtol(argv[1], NULL, 10), rounds = strtol(argv[2], NULL, 10);
	for (long round = 0; round < rounds; round++) {
		double start = now_ns();
		for (long i = 0; i < calls; i++)
			work(2 * i + (argc == 3));
		double middle = now_ns();
		for (long i = 0; i < calls; i++)
			__asm__ volatile("rdtsc; rdtsc" : : : "rax", "rdx");
		printf("%.3f %.3f\n", (middle - start) / calls, (now_ns() - middle) / calls);
	}
	return 0;
}
