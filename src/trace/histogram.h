// The distribution of durations, in memory that does not grow with their number.
//
// Up to HISTOGRAM_EXACT values are kept as they are. Beyond that they are counted in buckets,
// 128 to each power of two, so a quantile is within 0.4% of the truth, and exact below 256 ns.
#pragma once

#include <glib.h>
#include <stdint.h>

enum {
	HISTOGRAM_EXACT = 1024,
	HISTOGRAM_SUB_BITS = 7,
};

// All zeroes is an empty one.
struct histogram {
	uint64_t count, max;
	uint64_t *cells; // The values, or once `bucket_count` is set, the counts of buckets.
	uint32_t first_bucket, bucket_count;
};

void histogram_clear(struct histogram *histogram);

static inline uint32_t histogram_bucket(uint64_t ns)
{
	unsigned shift = 63 - HISTOGRAM_SUB_BITS - __builtin_clzll(ns | 1 << HISTOGRAM_SUB_BITS);
	return (shift << HISTOGRAM_SUB_BITS) + (ns >> shift);
}

// The part of histogram_add() that may allocate.
void histogram_store(struct histogram *histogram, uint64_t ns);

static inline void histogram_add(struct histogram *histogram, uint64_t ns)
{
	uint32_t cell = histogram_bucket(ns) - histogram->first_bucket;
	if (G_LIKELY(cell < histogram->bucket_count))
		histogram->cells[cell]++;
	else
		histogram_store(histogram, ns);
	histogram->count++;
	histogram->max = MAX(histogram->max, ns);
}

void histogram_merge(struct histogram *into, const struct histogram *from);

// The least value that `fraction` (0 to 1) of all values do not exceed; 0 if there are none.
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);
// How many values are less than `ns`. Exact at powers of two.
uint64_t histogram_count_below(const struct histogram *histogram, uint64_t ns);
