// The one clock of all sources, CLOCK_MONOTONIC_RAW, and its relation to the TSC.
#pragma once

#include <stdint.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

uint64_t clock_now_ns(void);

static inline uint64_t clock_ticks(void)
{
	return __builtin_ia32_rdtsc();
}

// Both clocks at one moment, within a few tens of nanoseconds.
struct clock_pair {
	uint64_t ticks;
	uint64_t ns;
};

struct clock_pair clock_pair_now(void);

// The line through two pairs.
struct clock_scale {
	struct clock_pair base;
	uint64_t ns_per_tick; // Fixed point, with 40 bits of fraction.
};

// One nanosecond a tick if the pairs are not in order.
struct clock_scale clock_scale_between(struct clock_pair first, struct clock_pair last);

static inline uint64_t clock_scale_ns(const struct clock_scale *scale, uint64_t ticks)
{
	__int128 elapsed =
		(__int128)(int64_t)(ticks - scale->base.ticks) * (int64_t)scale->ns_per_tick;
	return scale->base.ns + (uint64_t)(elapsed >> 40);
}
