// Spends its time 60/30/10 in three functions, for `rounds` rounds of about 3 ms. Each function
// has a caller of its own, and the program prints the share of CPU time that each really took.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noinline))

static volatile uint64_t sink;
static double spent[3];

static inline __attribute__((always_inline)) void churn(uint64_t steps, uint64_t seed)
{
	for (uint64_t i = 0; i < steps; i++) {
		seed = seed * 6364136223846793005U + 1;
		__asm__ volatile("" : "+r"(seed));
	}
	sink = seed;
}

static KEPT void sixty(uint64_t unit)
{
	churn(6 * unit, 1);
}

static KEPT void thirty(uint64_t unit)
{
	churn(3 * unit, 2);
}

static KEPT void ten(uint64_t unit)
{
	churn(unit, 3);
}

static double cpu_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static KEPT void round_of_work(uint64_t unit)
{
	double start = cpu_seconds();
	sixty(unit);
	double first = cpu_seconds();
	thirty(unit);
	double second = cpu_seconds();
	ten(unit);
	spent[0] += first - start;
	spent[1] += second - first;
	spent[2] += cpu_seconds() - second;
}

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 100;
	uint64_t unit = argc > 2 ? strtoull(argv[2], NULL, 10) : 200000;
	for (long i = 0; i < rounds; i++)
		round_of_work(unit);
	double all = spent[0] + spent[1] + spent[2];
	printf("sixty %.2f thirty %.2f ten %.2f seconds %.4f\n", 100 * spent[0] / all,
	       100 * spent[1] / all, 100 * spent[2] / all, all);
	return 0;
}
