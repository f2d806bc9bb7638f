#include "analysis/explain/pass.h"

#include "trace/sample_spans.h"

struct pass {
	struct sink sink;
	pass_fn *take;
	void *context;
	struct sample_spans *spans;
	bool has_samples;
	uint8_t flags; // For the edges of samples' spans.
};

static void take_sample_edge(void *context, const struct event *edge)
{
	struct pass *pass = context;
	struct event marked = *edge;
	marked.flags = pass->flags;
	if (edge->id != OFF_CPU_FRAME)
		pass->take(pass->context, &marked, 1);
}

static bool pass_consume(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct pass *pass = (struct pass *)sink;
	for (size_t i = 0; i < count; i++)
		pass->has_samples |= events[i].kind == EVENT_SAMPLE;
	if (!pass->has_samples) {
		pass->take(pass->context, events, count);
		return true;
	}
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind == EVENT_BEGIN || event->kind == EVENT_END)
			sample_spans_end(pass->spans, event->thread, event->time_ns);
		pass->take(pass->context, event, 1);
		if (event->kind == EVENT_SAMPLE)
			sample_spans_add(pass->spans, event);
	}
	return true;
}

bool pass_run(const struct trace *trace, struct event_feed *feed, const struct range *range,
	      pass_fn *take, void *context, GError **error)
{
	struct pass pass = { { pass_consume }, take, context, .flags = EVENT_ESTIMATED };
	pass.spans = sample_spans_new(trace, take_sample_edge, &pass);
	sample_spans_bridge_pauses(pass.spans);
	bool done = feed->run(feed, range, &pass.sink, error);
	pass.flags |= EVENT_UNFINISHED; // A thread's last sample is the last that is known of it.
	sample_spans_finish(pass.spans);
	sample_spans_free(pass.spans);
	return done;
}
