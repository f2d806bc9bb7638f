#include "pt/timing.h"

enum {
	TSC_PACKET_BITS = 56,
	TMA_BITS = 16,
	BUS_MEGAHERTZ = 100,
};

uint64_t timing_widen(uint64_t packet_tsc, uint64_t near_tsc)
{
	unsigned spare = 64 - TSC_PACKET_BITS;
	if (!near_tsc)
		return packet_tsc;
	return near_tsc + ((int64_t)((packet_tsc - near_tsc) << spare) >> spare);
}

void timing_set_tsc(struct timing *timing, uint64_t tsc)
{
	timing->base_ns = timing_ns(timing->settings, tsc);
	timing->elapsed = 0;
	timing->mtc_known = 0;
}

// The length of `numerator / denominator` ticks of the TSC, with 16 bits of fraction.
static uint64_t length_of(const struct timing_settings *settings, uint64_t numerator,
			  uint64_t denominator)
{
	return ((unsigned __int128)numerator * settings->multiplier << 16 >> settings->shift) /
	       denominator;
}

void timing_align(struct timing *timing, struct pt_packet_tma tma)
{
	const struct timing_settings *settings = timing->settings;
	uint64_t numerator = settings->tsc_per_crystal[0],
		 denominator = settings->tsc_per_crystal[1];
	if (!numerator || !denominator)
		return;
	uint64_t past_edge = tma.ctc & ((1 << settings->mtc_shift) - 1);
	timing->edge =
		-length_of(settings, past_edge * numerator + tma.fc * denominator, denominator);
	timing->period = length_of(settings, numerator << settings->mtc_shift, denominator);
	timing->mtc = tma.ctc >> settings->mtc_shift;
	timing->mtc_known = (1 << (TMA_BITS - settings->mtc_shift)) - 1;
}

void timing_set_ratio(struct timing *timing, uint8_t core_ratio)
{
	const struct timing_settings *settings = timing->settings;
	if (!core_ratio)
		return;
	// A thousand cycles, so that the frequency comes out to the megahertz.
	uint64_t thousand =
		settings->nominal_ratio ?
			length_of(settings, 1000 * settings->nominal_ratio, core_ratio) :
			(UINT64_C(1000000) << 16) / (core_ratio * BUS_MEGAHERTZ);
	timing->cycle = (thousand + 500) / 1000;
	timing->megahertz = thousand ? ((UINT64_C(1000000) << 16) + thousand / 2) / thousand : 0;
}
