// The time in a stream: exact at each TSC packet, carried on by the crystal clock's MTC packets,
// and between those by counting the core's cycles.
#pragma once

#include <intel-pt.h>
#include <stdbool.h>
#include <stdint.h>

// What the recording says of the machine's clocks.
struct timing_settings {
	uint64_t zero_ns; // perf's time is zero_ns + (TSC * multiplier >> shift).
	uint32_t multiplier; // Not 0.
	uint8_t shift; // Under 64.
	uint8_t mtc_shift; // An MTC packet comes every 2^mtc_shift crystal ticks. Under 16.
	uint32_t tsc_per_crystal[2]; // Numerator and denominator; 0 if unknown.
	uint8_t nominal_ratio; // The TSC's rate over the bus clock's; 0 if unknown.
};

static inline uint64_t timing_ns(const struct timing_settings *settings, uint64_t tsc)
{
	return settings->zero_ns +
	       (uint64_t)((unsigned __int128)tsc * settings->multiplier >> settings->shift);
}

// The inverse, to within a nanosecond.
uint64_t timing_tsc(const struct timing_settings *settings, uint64_t time_ns);

// A packet holds only 56 bits of the TSC. Takes the rest from a nearby reading.
uint64_t timing_widen(uint64_t packet_tsc, uint64_t near_tsc);

struct timing {
	const struct timing_settings *settings;
	uint64_t base_tsc;
	uint64_t cycles; // Since then.
	uint64_t tsc_per_cycle; // With 16 bits of fraction.
	uint64_t megahertz; // 0 until a CBR packet.
	uint64_t tsc_per_period; // From one MTC to the next, with 16 bits of fraction.
	uint64_t edge_tsc, periods; // The start of one such period, and how many have passed since.
	uint8_t mtc, mtc_known; // The last MTC value, and a mask of the bits of it that are known.
};

static inline uint64_t timing_now_tsc(const struct timing *timing)
{
	return timing->base_tsc + (timing->cycles * timing->tsc_per_cycle >> 16);
}

void timing_set_tsc(struct timing *timing, uint64_t tsc);
void timing_align(struct timing *timing, struct pt_packet_tma tma);
void timing_set_ratio(struct timing *timing, uint8_t core_ratio);

static inline void timing_tick(struct timing *timing, uint8_t mtc)
{
	if (!timing->mtc_known)
		return;
	timing->periods += (mtc - timing->mtc) & timing->mtc_known;
	timing->mtc = mtc;
	timing->mtc_known = UINT8_MAX;
	timing->base_tsc = timing->edge_tsc + (timing->periods * timing->tsc_per_period >> 16);
	timing->cycles = 0;
}
