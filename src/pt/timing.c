#include "pt/timing.h"

enum {
	TSC_PACKET_BITS = 56,
	TMA_BITS = 16,
	BUS_MEGAHERTZ = 100,
};

uint64_t timing_tsc(const struct timing_settings *settings, uint64_t time_ns)
{
	return ((unsigned __int128)(time_ns - settings->zero_ns) << settings->shift) /
	       settings->multiplier;
}

uint64_t timing_widen(uint64_t packet_tsc, uint64_t near_tsc)
{
	unsigned spare = 64 - TSC_PACKET_BITS;
	if (!near_tsc)
		return packet_tsc;
	return near_tsc + ((int64_t)((packet_tsc - near_tsc) << spare) >> spare);
}

void timing_set_tsc(struct timing *timing, uint64_t tsc)
{
	timing->base_tsc = tsc;
	timing->cycles = 0;
	timing->mtc_known = 0;
}

static uint64_t crystal_to_tsc(const struct timing_settings *settings, uint64_t ticks)
{
	return ticks * settings->tsc_per_crystal[0] / settings->tsc_per_crystal[1];
}

void timing_align(struct timing *timing, struct pt_packet_tma tma)
{
	const struct timing_settings *settings = timing->settings;
	if (!settings->tsc_per_crystal[0] || !settings->tsc_per_crystal[1])
		return;
	unsigned past_edge = tma.ctc & ((1 << settings->mtc_shift) - 1);
	timing->edge_tsc = timing->base_tsc - tma.fc - crystal_to_tsc(settings, past_edge);
	timing->periods = 0;
	timing->tsc_per_period =
		crystal_to_tsc(settings, UINT64_C(1) << (16 + settings->mtc_shift));
	timing->mtc = tma.ctc >> settings->mtc_shift;
	timing->mtc_known = (1 << (TMA_BITS - settings->mtc_shift)) - 1;
}

void timing_set_ratio(struct timing *timing, uint8_t core_ratio)
{
	const struct timing_settings *settings = timing->settings;
	if (!core_ratio)
		return;
	double tsc_megahertz =
		1000.0 * (double)(UINT64_C(1) << settings->shift) / settings->multiplier;
	double nominal_ratio = settings->nominal_ratio ?: tsc_megahertz / BUS_MEGAHERTZ;
	if (nominal_ratio < 1 || nominal_ratio > UINT8_MAX || tsc_megahertz > 1e6)
		return;
	timing->base_tsc = timing_now_tsc(timing);
	timing->cycles = 0;
	timing->tsc_per_cycle = nominal_ratio * (1 << 16) / core_ratio;
	timing->megahertz = __builtin_lround(tsc_megahertz * core_ratio / nominal_ratio);
}
