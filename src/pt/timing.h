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

// A packet holds only 56 bits of the TSC. Takes the rest from a nearby reading.
uint64_t timing_widen(uint64_t packet_tsc, uint64_t near_tsc);

struct timing {
	const struct timing_settings *settings;
	uint64_t base_ns; // Of the last TSC packet.
	// These are nanoseconds with 16 bits of fraction, and wrap if they are negative.
	uint64_t elapsed; // Since `base_ns`.
	uint64_t edge; // Of the last MTC period, since `base_ns`.
	uint64_t cycle, period;
	uint64_t megahertz; // 0 until a CBR packet.
	uint8_t mtc, mtc_known; // The last MTC value, and a mask of the bits of it that are known.
};

static inline uint64_t timing_now_ns(const struct timing *timing)
{
	return timing->base_ns + ((int64_t)timing->elapsed >> 16);
}

void timing_set_tsc(struct timing *timing, uint64_t tsc);
void timing_align(struct timing *timing, struct pt_packet_tma tma);
void timing_set_ratio(struct timing *timing, uint8_t core_ratio);

static inline void timing_count(struct timing *timing, uint64_t cycles)
{
	timing->elapsed += cycles * timing->cycle;
}

static inline void timing_tick(struct timing *timing, uint8_t mtc)
{
	if (!timing->mtc_known)
		return;
	timing->edge += ((mtc - timing->mtc) & timing->mtc_known) * timing->period;
	timing->elapsed = timing->edge;
	timing->mtc = mtc;
	timing->mtc_known = UINT8_MAX;
}
