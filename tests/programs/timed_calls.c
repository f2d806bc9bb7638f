// For each call of timed(), prints how long it took as seen from inside and from outside.
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "traced.h"

static long now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static TRACED long timed(long microseconds)
{
	long start_ns = now_ns();
	usleep(microseconds);
	return now_ns() - start_ns;
}

int main(void)
{
	for (long microseconds = 5; microseconds <= 50000; microseconds *= 10) {
		long start_ns = now_ns();
		long inside_ns = timed(microseconds);
		printf("%ld %ld\n", inside_ns, now_ns() - start_ns);
	}
	return 0;
}
