// The route that sets one call beside the other calls of its function.
#include <math.h>

#include "trace/histogram.h"
#include "trace/json_fields.h"
#include "view/handlers.h"

enum {
	BINS = 32
};

struct distribution {
	struct histogram histogram;
	uint64_t least_ns;
	uint64_t resumed;
	uint64_t shorter;
};

static void distribution_add_row(struct distribution *all, const struct row *row, uint32_t function,
				 uint64_t own_ns)
{
	struct row_reader reader = row_reader_from(row, 0);
	for (uint32_t i = 0; i < row->count; i++) {
		struct span span = row_reader_next(&reader);
		if ((span.tag & SPAN_FUNCTION) != function)
			continue;
		uint64_t ns = span_ns(span);
		histogram_add(&all->histogram, ns);
		all->least_ns = MIN(all->least_ns, ns);
		all->resumed += (span.tag & SPAN_RESUMED) != 0;
		all->shorter += ns < own_ns;
	}
}

// Where the histogram's bucket begins. Counts below such a time are exact.
static uint64_t bucket_start(uint64_t ns)
{
	unsigned shift = MAX((int)g_bit_storage(ns) - HISTOGRAM_SUB_BITS - 1, 0);
	return ns >> shift << shift;
}

// On a logarithmic scale from the shortest call to the longest.
static json_t *bins_json(const struct distribution *all)
{
	const struct histogram *histogram = &all->histogram;
	json_t *bins = json_array();
	double least = (double)MAX(all->least_ns, 1), most = (double)histogram->max + 1;
	uint64_t from_ns = all->least_ns, below = 0;
	for (int i = 1; i <= BINS && histogram->count; i++) {
		uint64_t to_ns = i == BINS ?
					 histogram->max + 1 :
					 bucket_start(least * pow(most / least, (double)i / BINS));
		if (to_ns <= from_ns)
			continue;
		uint64_t count =
			i == BINS ? histogram->count : histogram_count_below(histogram, to_ns);
		json_array_append_new(bins, json_pack("{sI sI sI}", "from_ns", (json_int_t)from_ns,
						      "to_ns", (json_int_t)to_ns, "count",
						      (json_int_t)(count - below)));
		from_ns = to_ns;
		below = count;
	}
	return bins;
}

bool answer_function(struct view_request *request, struct reply *reply, GError **error)
{
	const struct chart *chart = request->chart;
	uint32_t function =
		query_number(request->query, "function", trace_function_count(chart->trace));
	uint64_t own_ns = query_number(request->query, "ns", CHART_MAX_NS);
	if (!query_check(request->query, error))
		return false;
	struct distribution all = { .least_ns = UINT64_MAX };
	for (uint32_t number = 0; number < chart->row_count && !request->cancelled; number++) {
		const struct row *row = chart_row(chart, number).row;
		if (row->kind == ROW_CALLS)
			distribution_add_row(&all, row, function, own_ns);
	}
	json_t *json = json_pack("{so}", "bins", bins_json(&all));
	field_set_count(json, "calls", all.histogram.count - all.resumed);
	field_set_count(json, "timed", all.histogram.count);
	field_set_count(json, "shorter", all.shorter);
	field_set_count(json, "p50_ns", histogram_quantile(&all.histogram, 0.5));
	field_set_count(json, "p99_ns", histogram_quantile(&all.histogram, 0.99));
	field_set_count(json, "max_ns", all.histogram.max);
	histogram_clear(&all.histogram);
	*reply = reply_json(json);
	return true;
}
