#include "trace/histogram.h"

#include <math.h>
#include <string.h>

enum {
	OCTAVE = 1 << HISTOGRAM_SUB_BITS
};

void histogram_clear(struct histogram *histogram)
{
	g_free(histogram->cells);
	*histogram = (struct histogram){ 0 };
}

static uint64_t bucket_middle(uint32_t bucket)
{
	unsigned shift = bucket < OCTAVE ? 0 : bucket / OCTAVE - 1;
	uint64_t lowest = (uint64_t)(bucket - shift * OCTAVE) << shift;
	return lowest + (UINT64_C(1) << shift) / 2;
}

// Buckets are held for whole octaves, from the lowest seen to the highest.
static void count_in_bucket(struct histogram *histogram, uint32_t bucket)
{
	uint32_t first = bucket / OCTAVE * OCTAVE;
	uint32_t end = first + OCTAVE;
	if (histogram->bucket_count) {
		first = MIN(first, histogram->first_bucket);
		end = MAX(end, histogram->first_bucket + histogram->bucket_count);
	}
	if (!histogram->cells || end - first != histogram->bucket_count) {
		uint64_t *cells = g_new0(uint64_t, end - first);
		if (histogram->cells)
			memcpy(cells + (histogram->first_bucket - first), histogram->cells,
			       histogram->bucket_count * sizeof(*cells));
		g_free(histogram->cells);
		histogram->cells = cells;
		histogram->first_bucket = first;
		histogram->bucket_count = end - first;
	}
	histogram->cells[bucket - first]++;
}

static void store(struct histogram *histogram, uint64_t ns)
{
	uint64_t count = histogram->count;
	if (count < HISTOGRAM_EXACT) {
		if (!histogram->cells || (count & (count - 1)) == 0)
			histogram->cells = g_renew(uint64_t, histogram->cells, MAX(count * 2, 1));
		histogram->cells[count] = ns;
		return;
	}
	if (!histogram->bucket_count) {
		g_autofree uint64_t *values = g_steal_pointer(&histogram->cells);
		for (size_t i = 0; i < count; i++)
			count_in_bucket(histogram, histogram_bucket(values[i]));
	}
	count_in_bucket(histogram, histogram_bucket(ns));
}

void histogram_add(struct histogram *histogram, uint64_t ns)
{
	if (histogram_add_quickly(histogram, ns))
		return;
	ns = MIN(ns, INT64_MAX); // There is no bucket beyond that.
	store(histogram, ns);
	histogram->count++;
	histogram->max = MAX(histogram->max, ns);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	for (size_t i = 0; !from->bucket_count && i < from->count; i++)
		histogram_add(into, from->cells[i]);
	for (uint32_t i = 0; i < from->bucket_count; i++) {
		uint32_t bucket = from->first_bucket + i;
		uint64_t ns = MIN(bucket_middle(bucket), from->max), left = from->cells[i];
		for (; left && bucket - into->first_bucket >= into->bucket_count; left--)
			histogram_add(into, ns);
		if (left)
			into->cells[bucket - into->first_bucket] += left;
		into->count += left;
	}
	into->max = MAX(into->max, from->max);
}

// The value that would be at `index` if they were sorted. Reorders them.
static uint64_t select_value(uint64_t *values, size_t count, size_t index)
{
	for (;;) {
		// Those below the pivot go to the front, and those above it to the back.
		uint64_t pivot = values[count / 2];
		size_t below = 0, above = count;
		for (size_t at = 0; at < above;) {
			uint64_t value = values[at];
			size_t place = value < pivot ? below++ : value > pivot ? --above : at;
			values[at] = values[place];
			values[place] = value;
			at += value <= pivot;
		}
		if (index >= below && index < above)
			return pivot;
		if (index < below) {
			count = below;
		} else {
			values += above;
			count -= above;
			index -= above;
		}
	}
}

uint64_t histogram_quantile(const struct histogram *histogram, double fraction)
{
	// The product may lie a rounding error above a whole number.
	uint64_t rank = MAX(ceil(fraction * (double)histogram->count - 1e-6), 1);
	if (rank >= histogram->count)
		return histogram->max;
	if (!histogram->bucket_count)
		return select_value(histogram->cells, histogram->count, rank - 1);
	uint32_t cell = 0;
	for (uint64_t seen = histogram->cells[0]; seen < rank; seen += histogram->cells[cell])
		cell++;
	return MIN(bucket_middle(histogram->first_bucket + cell), histogram->max);
}

uint64_t histogram_count_below(const struct histogram *histogram, uint64_t ns)
{
	uint64_t below = 0;
	if (!histogram->bucket_count) {
		for (size_t i = 0; i < histogram->count; i++)
			below += histogram->cells[i] < ns;
		return below;
	}
	uint32_t end = histogram_bucket(ns);
	for (uint32_t i = 0; i < histogram->bucket_count && histogram->first_bucket + i < end; i++)
		below += histogram->cells[i];
	return below;
}
