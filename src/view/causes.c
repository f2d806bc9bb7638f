// The routes that find a trigger's call, and explain a call or a trigger.
#include "analysis/explain.h"
#include "analysis/function_set.h"
#include "trace/json_fields.h"
#include "view/handlers.h"

enum {
	// A hit and its call are timed by different probes, or by a breakpoint and a sample.
	HIT_SLACK_NS = 20000
};

static const json_t *hits_of(const struct chart *chart)
{
	return json_object_get(trace_notes(chart->trace), "hits");
}

static const json_t *request_hit(struct view_request *request)
{
	const json_t *hits = hits_of(request->chart);
	return json_array_get(hits, query_number(request->query, "hit", json_array_size(hits)));
}

static struct range range_of_hit(const json_t *hit)
{
	uint64_t from_ns = field_count(hit, "time_ns");
	return (struct range){ .from_ns = from_ns,
			       .to_ns = from_ns + field_count(hit, "duration_ns") };
}

static bool is_thread_of_hit(const struct trace *trace, uint32_t thread, const json_t *hit)
{
	return (uint64_t)trace_thread(trace, thread)->tid == field_count(hit, "tid");
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

// The call of that function whose times are nearest to the hit's. Its row is NULL if none.
static struct span_ref nearest_call(const struct chart *chart, const json_t *hit, const char *name)
{
	struct span_ref best = { 0 };
	g_autoptr(function_set_t) set = function_set_new(chart->trace, name, NULL);
	if (!set || g_str_equal(field_text(hit, "kind"), "interval"))
		return best;
	const bool *functions = function_set_flags(set);
	struct range timed = range_of_hit(hit), near = timed;
	near.to_ns += HIT_SLACK_NS;
	uint64_t best_ns = UINT64_MAX;
	for (uint32_t number = 0; number < chart->row_count; number++) {
		struct row_ref at = chart_row(chart, number);
		if (!row_has_frames(at.row) ||
		    !is_thread_of_hit(chart->trace, at.track->key.thread, hit))
			continue;
		struct row_part part = row_part(at.row, &near);
		for (uint32_t i = part.first; i < part.end; i++) {
			struct span span = row_span(at.row, i);
			uint64_t off_ns = distance(span.start_ns, timed.from_ns);
			if (timed.to_ns > timed.from_ns)
				off_ns += distance(span.end_ns, timed.to_ns);
			if (functions[span.tag & SPAN_FUNCTION] && off_ns < best_ns) {
				best = (struct span_ref){ at, i };
				best_ns = off_ns;
			}
		}
	}
	return best;
}

// Of a call and its tail call, the longer.
static struct span_ref call_of_hit(const struct chart *chart, const json_t *hit)
{
	const char *name = field_text(hit, "tail_call");
	struct span_ref own = nearest_call(chart, hit, field_text(hit, "function"));
	struct span_ref callee = *name ? nearest_call(chart, hit, name) : own;
	bool is_longer =
		callee.at.row && (!own.at.row || span_ns(span_of(callee)) > span_ns(span_of(own)));
	return is_longer ? callee : own;
}

bool answer_trigger(struct view_request *request, struct reply *reply, GError **error)
{
	const json_t *hit = request_hit(request);
	if (!query_check(request->query, error))
		return false;
	struct span_ref call = call_of_hit(request->chart, hit);
	*reply = reply_json(call.at.row ? span_json(call) : json_null());
	return true;
}

// The duration trigger that the call fired, or NULL.
static const json_t *hit_of_call(const struct chart *chart, struct span_ref call)
{
	size_t i;
	const json_t *hit;
	json_array_foreach(hits_of(chart), i, hit) {
		struct range timed = range_of_hit(hit);
		if (timed.to_ns == timed.from_ns || timed.to_ns < span_of(call).start_ns ||
		    timed.from_ns > span_of(call).end_ns)
			continue;
		struct span_ref fired = call_of_hit(chart, hit);
		if (fired.at.row == call.at.row && fired.index == call.index)
			return hit;
	}
	return NULL;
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

static bool reply_explanation(struct view_request *request, const struct explain_options *options,
			      struct reply *reply, GError **error)
{
	struct chart_feed feed = { { chart_feed_run },
				   { request->chart, .cancelled = &request->cancelled } };
	json_t *json = explain(request->chart->trace, &feed.feed, options, error);
	if (!json)
		return false;
	g_autofree char *text = explanation_text(json);
	field_set_text(json, "text", text);
	*reply = reply_json(json);
	return true;
}

// explain() takes the triggers from the slowest down, so a rank names one.
static bool explain_hit(struct view_request *request, const json_t *hit, struct reply *reply,
			GError **error)
{
	uint64_t own_ns = field_count(hit, "duration_ns");
	if (!own_ns)
		return fail_with(error, ERROR_USAGE, "that trigger has no duration to explain");
	struct explain_options options = { .range = RANGE_ALL, .rank = 1 };
	bool earlier = true;
	size_t i;
	const json_t *other;
	json_array_foreach(hits_of(request->chart), i, other) {
		earlier &= other != hit;
		options.rank += field_count(other, "duration_ns") + earlier > own_ns;
	}
	return reply_explanation(request, &options, reply, error);
}

bool answer_explain(struct view_request *request, struct reply *reply, GError **error)
{
	if (query_has(request->query, "hit")) {
		const json_t *hit = request_hit(request);
		return query_check(request->query, error) &&
		       explain_hit(request, hit, reply, error);
	}
	struct span_ref ref;
	if (!request_span(request, &ref, error))
		return false;
	if (!row_has_frames(ref.at.row))
		return fail_with(error, ERROR_USAGE, "that row holds no calls");
	// A trigger knows more than the trace: when the call began, and every other call's time.
	const json_t *hit = hit_of_call(request->chart, ref);
	if (hit)
		return explain_hit(request, hit, reply, error);
	struct span span = span_of(ref);
	struct call_place call = { ref.at.track->key.thread, span.tag & SPAN_FUNCTION,
				   span.start_ns, span_ns(span) };
	return reply_explanation(request,
				 &(struct explain_options){ .range = RANGE_ALL, .call = &call },
				 reply, error);
}
