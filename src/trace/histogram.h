// The distribution of durations, in memory that does not grow with their number.
//
// Up to HISTOGRAM_EXACT values are kept as they are. Beyond that they are counted in buckets,
// 128 to each power of two, so a quantile is within 0.4% of the truth, and exact below 256 ns.
#pragma once

#include <glib.h>
#include <stdbool.h>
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

// A double's exponent and first bits are the bucket, and come faster than a bit scan. Values below
// the first octave count down from it, with no branch.
static inline uint32_t histogram_bucket(uint64_t ns)
{
	const uint64_t octave = 1 << HISTOGRAM_SUB_BITS, raised = MAX(ns, octave);
	union {
		double number;
		uint64_t bits;
	} value = { (double)(int64_t)(raised & INT64_MAX) };
	return (value.bits >> (52 - HISTOGRAM_SUB_BITS)) -
	       (1023 + HISTOGRAM_SUB_BITS - 1) * octave - (raised - ns);
}

void histogram_add(struct histogram *histogram, uint64_t ns);

// The same for most values of a long series. False if it did nothing.
static inline bool histogram_add_quickly(struct histogram *histogram, uint64_t ns)
{
	uint32_t cell = histogram_bucket(ns) - histogram->first_bucket;
	if (G_UNLIKELY(cell >= histogram->bucket_count || ns > histogram->max))
		return false;
	histogram->count++;
	histogram->cells[cell]++;
	return true;
}

void histogram_merge(struct histogram *into, const struct histogram *from);

// The least value that `fraction` (0 to 1) of all values do not exceed; 0 if there are none.
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);
// How many values are less than `ns`. Exact at powers of two.
uint64_t histogram_count_below(const struct histogram *histogram, uint64_t ns);
