// The routes that set one call beside the other calls of its function.
#include <math.h>

#include "analysis/explain.h"
#include "analysis/function_set.h"
#include "trace/histogram.h"
#include "trace/json_fields.h"
#include "view/handlers.h"

enum {
	BINS = 32,
	// A hit and its call are timed by different probes, or a breakpoint and a sample.
	HIT_SLACK_NS = 20000,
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
	for (const struct span *span = row->spans; span < row->spans + row->count; span++) {
		if ((span->tag & SPAN_FUNCTION) != function)
			continue;
		uint64_t ns = row_end_ns(row, span) - span->start_ns;
		histogram_add(&all->histogram, ns);
		all->least_ns = MIN(all->least_ns, ns);
		all->resumed += (span->tag & SPAN_RESUMED) != 0;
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

bool answer_function(struct request *request, struct reply *reply, GError **error)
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

struct chart_feed {
	struct event_feed feed;
	struct playback playback;
};

static bool chart_feed_run(struct event_feed *feed, const struct range *range, struct sink *sink,
			   GError **error)
{
	struct playback playback = ((struct chart_feed *)feed)->playback;
	playback.range = *range;
	return playback_run(&playback, sink, error);
}

bool answer_explain(struct request *request, struct reply *reply, GError **error)
{
	struct span_ref ref;
	if (!request_span(request, &ref, error))
		return false;
	if (!row_has_frames(ref.at.row))
		return fail_with(error, ERROR_USAGE, "that row holds no calls");
	const struct span *span = span_of(ref);
	struct call_place call = { ref.at.track->key.thread, span->tag & SPAN_FUNCTION,
				   span->start_ns, row_end_ns(ref.at.row, span) - span->start_ns };
	struct chart_feed feed = { { chart_feed_run },
				   { request->chart, .cancelled = &request->cancelled } };
	json_t *json =
		explain(request->chart->trace, &feed.feed,
			&(struct explain_options){ .range = RANGE_ALL, .call = &call }, error);
	if (!json)
		return false;
	g_autofree char *text = explanation_text(json);
	field_set_text(json, "text", text);
	*reply = reply_json(json);
	return true;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

// The call of the hit's function whose times are nearest to the hit's, or null.
static json_t *call_of_hit(const struct chart *chart, const json_t *hit, const bool *functions)
{
	uint64_t start_ns = field_count(hit, "time_ns"),
		 length_ns = field_count(hit, "duration_ns");
	struct span_ref best = { 0 };
	uint64_t best_ns = UINT64_MAX;
	for (uint32_t number = 0; number < chart->row_count; number++) {
		struct row_ref at = chart_row(chart, number);
		if (!row_has_frames(at.row) ||
		    (uint64_t)trace_thread(chart->trace, at.track->key.thread)->tid !=
			    field_count(hit, "tid"))
			continue;
		struct row_part part = row_part(
			at.row, &(struct range){ .from_ns = start_ns,
						 .to_ns = start_ns + length_ns + HIT_SLACK_NS });
		for (uint32_t i = part.first; i < part.end; i++) {
			const struct span *span = &at.row->spans[i];
			uint64_t off_ns = distance(span->start_ns, start_ns);
			if (length_ns)
				off_ns += distance(row_end_ns(at.row, span), start_ns + length_ns);
			if (functions[span->tag & SPAN_FUNCTION] && off_ns < best_ns) {
				best = (struct span_ref){ at, i };
				best_ns = off_ns;
			}
		}
	}
	return best.at.row ? span_json(best) : json_null();
}

bool answer_trigger(struct request *request, struct reply *reply, GError **error)
{
	const struct trace *trace = request->chart->trace;
	const json_t *hits = json_object_get(trace_notes(trace), "hits");
	const json_t *hit =
		json_array_get(hits, query_number(request->query, "hit", json_array_size(hits)));
	if (!query_check(request->query, error))
		return false;
	g_autoptr(function_set_t) set =
		g_str_equal(field_text(hit, "kind"), "interval") ?
			NULL :
			function_set_new(trace, field_text(hit, "function"), NULL);
	*reply = reply_json(set ? call_of_hit(request->chart, hit, function_set_flags(set)) :
				  json_null());
	return true;
}
