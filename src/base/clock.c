#include "base/clock.h"

#include <time.h>

uint64_t clock_now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

struct clock_pair clock_pair_now(void)
{
	// The tightest of several tries, since any one of them may be preempted.
	struct clock_pair best = { 0 };
	uint64_t best_width = UINT64_MAX;
	for (int i = 0; i < 8; i++) {
		uint64_t before = clock_ticks();
		uint64_t ns = clock_now_ns();
		uint64_t width = clock_ticks() - before;
		if (width < best_width) {
			best_width = width;
			best = (struct clock_pair){ before + width / 2, ns };
		}
	}
	return best;
}

struct clock_scale clock_scale_between(struct clock_pair first, struct clock_pair last)
{
	struct clock_scale scale = { first, UINT64_C(1) << 40 };
	if (last.ticks > first.ticks && last.ns > first.ns)
		scale.ns_per_tick = ((unsigned __int128)(last.ns - first.ns) << 40) /
				    (last.ticks - first.ticks);
	return scale;
}
