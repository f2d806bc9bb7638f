#include "view/builder.h"

#include "trace/gap.h"
#include "trace/json_fields.h"
#include "trace/sample_spans.h"
#include "view/stacker.h"

struct builder {
	struct sink sink;
	struct chart *chart;
	struct tracks tracks;
	struct stacker *stacker; // Of calls, and at the finish of samples.
};

static void keep_in(GArray **events, const struct event *event)
{
	if (!*events)
		*events = g_array_new(false, false, sizeof(struct event));
	g_array_append_vals(*events, event, 1);
}

static void keep_for_thread(struct chart *chart, const struct event *event)
{
	keep_in((GArray **)&chart->thread_events->pdata[event->thread], event);
}

static void keep_in_track(struct builder *builder, enum row_kind kind, uint32_t id,
			  const struct event *event)
{
	uint16_t cpu = event->thread == NO_THREAD ? event->cpu : NO_CPU;
	struct track_key key = { kind, event->thread, cpu, id };
	keep_in(&tracks_get(&builder->tracks, key)->events, event);
}

static const struct event_arg *copy_args(struct chart *chart, const struct event *instant)
{
	if (!instant->arg_count)
		return NULL;
	struct event_arg *args = g_memdup2(instant->args, instant->arg_count * sizeof(*args));
	g_ptr_array_add(chart->blocks, args);
	for (uint32_t i = 0; i < instant->arg_count; i++) {
		args[i].name = g_string_chunk_insert_const(chart->strings, args[i].name);
		if (args[i].text)
			args[i].text = g_string_chunk_insert_const(chart->strings, args[i].text);
	}
	return args;
}

// The time before a part of a trace, which the page does not show.
static bool is_cut_off(const struct chart *chart, const struct event *gap)
{
	return gap->id == GAP_UNRECORDED && !gap->time_ns &&
	       gap->duration_ns == field_count(trace_notes(chart->trace), "start_ns");
}

// For all but begins and ends. Returns when the event is over.
static uint64_t keep_event(struct builder *builder, struct event event)
{
	struct chart *chart = builder->chart;
	uint64_t length_ns = 0;
	switch ((enum event_kind)event.kind) {
	case EVENT_SAMPLE:
		length_ns = event.weight_ns;
		chart->sample_count++;
		keep_for_thread(chart, &event);
		break;
	case EVENT_SWITCH:
	case EVENT_WAKEUP:
	case EVENT_MIGRATION:
		keep_in(&chart->sched_events, &event);
		break;
	case EVENT_INSTANT:
		event.args = copy_args(chart, &event);
		keep_in_track(builder, ROW_INSTANTS, 0, &event);
		break;
	case EVENT_COUNTER:
		keep_in_track(builder, ROW_COUNTER, event.id, &event);
		break;
	case EVENT_GAP:
		length_ns = event.duration_ns;
		if (!gap_is_lead_in(&event) && !is_cut_off(chart, &event))
			keep_in_track(builder, ROW_GAPS, gap_shown_kind(&event), &event);
		if (gap_keeps_sched_order(&event))
			keep_in(&chart->sched_events, &event);
		else if (gap_keeps_thread_order(&event))
			keep_for_thread(chart, &event);
		break;
	case EVENT_BEGIN:
	case EVENT_END:
		break;
	}
	return MIN(event.time_ns, CHART_MAX_NS) + MIN(length_ns, CHART_MAX_NS);
}

static bool builder_consume(struct sink *sink, const struct event *events, size_t count,
			    GError **error)
{
	struct builder *builder = (struct builder *)sink;
	struct chart *chart = builder->chart;
	if (trace_function_count(chart->trace) > SPAN_FUNCTION ||
	    chart->call_count + count >= ROW_MAX_SPANS)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"the viewer holds 4 billion calls of 16 million functions at most; "
			"load a part with --from and --to");
	g_ptr_array_set_size(chart->thread_events, trace_thread_count(chart->trace));
	for (const struct event *event = events, *end = events + count; event < end;) {
		if (event->kind <= EVENT_END) {
			event = stacker_take(builder->stacker, event, end);
		} else {
			uint64_t over_ns = keep_event(builder, *event++);
			chart->end_ns = MAX(chart->end_ns, over_ns);
		}
	}
	if (chart->end_ns >= CHART_MAX_NS)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "the trace spans more than the 104 days that the viewer can show; "
				 "load a part with --from and --to");
	return true;
}

struct builder *builder_new(struct chart *chart)
{
	struct builder *builder = g_new0(struct builder, 1);
	builder->sink.consume = builder_consume;
	builder->chart = chart;
	tracks_init(&builder->tracks, chart);
	builder->stacker = stacker_new(&builder->tracks, ROW_CALLS);
	return builder;
}

void builder_free(struct builder *builder)
{
	if (!builder)
		return;
	stacker_free(builder->stacker);
	tracks_clear(&builder->tracks);
	g_free(builder);
}

struct sink *builder_sink(struct builder *builder)
{
	return &builder->sink;
}

static void on_sample_edge(void *context, const struct event *edge)
{
	struct builder *builder = context;
	static const struct trace_function off_cpu = { "[off CPU]", "", "", "", 0 };
	struct event plain = { edge->time_ns, edge->thread, edge->id, .kind = edge->kind };
	if (edge->id == OFF_CPU_FRAME)
		plain.id = trace_add_function(builder->chart->trace, &off_cpu);
	stacker_take(builder->stacker, &plain, &plain + 1);
}

// Whether the thread is known to have run, or waited for a CPU, all this time.
static bool stayed_runnable(const struct row *states, uint64_t from_ns, uint64_t to_ns)
{
	for (uint32_t i = row_find(states, from_ns + 1); i < states->count && from_ns < to_ns;
	     i++) {
		struct span span = row_span(states, i);
		enum thread_state state = (uint8_t)span.tag;
		if (span.start_ns > from_ns || (state != STATE_RUNNING && state != STATE_RUNNABLE))
			return false;
		from_ns = span.end_ns;
	}
	return from_ns >= to_ns;
}

// A frame that two samples share lasts through a pause between them only if the thread stayed
// runnable. It is preempted anywhere, but it sleeps in places that samples may never show. The
// panels sum up the samples themselves, not these frames.
static void builder_frame_thread(struct builder *builder, struct sample_spans *spans,
				 uint32_t thread)
{
	const GArray *events = builder->chart->thread_events->pdata[thread];
	struct track *states =
		tracks_find(&builder->tracks, (struct track_key){ ROW_STATES, thread, NO_CPU, 0 });
	if (states)
		row_seal(states->rows);
	const struct event *last = NULL;
	for (size_t i = 0; i < events->len; i++) {
		const struct event *event = &g_array_index(events, struct event, i);
		if (event->kind != EVENT_SAMPLE)
			continue;
		bool paused = last && event->time_ns > last->time_ns + last->weight_ns +
							       event->weight_ns / 2;
		if (paused &&
		    !(states && stayed_runnable(states->rows, last->time_ns, event->time_ns)))
			sample_spans_end(spans, thread, event->time_ns);
		sample_spans_add(spans, event);
		last = event;
	}
}

static void builder_frame_samples(struct builder *builder)
{
	const struct chart *chart = builder->chart;
	g_ptr_array_set_size(chart->thread_events, trace_thread_count(chart->trace));
	builder->stacker = stacker_new(&builder->tracks, ROW_SAMPLES);
	struct sample_spans *spans = sample_spans_new(chart->trace, on_sample_edge, builder);
	sample_spans_bridge_pauses(spans);
	for (uint32_t thread = 0; thread < chart->thread_events->len; thread++)
		if (chart->thread_events->pdata[thread])
			builder_frame_thread(builder, spans, thread);
	sample_spans_finish(spans);
	sample_spans_free(spans);
	stacker_finish(builder->stacker);
}

void builder_finish(struct builder *builder)
{
	struct chart *chart = builder->chart;
	stacker_finish(builder->stacker);
	stacker_free(builder->stacker);
	uint64_t noted_ns =
		json_integer_value(json_object_get(trace_notes(chart->trace), "duration_ns"));
	if (noted_ns < CHART_MAX_NS)
		chart->end_ns = MAX(chart->end_ns, noted_ns);
	tracks_derive_sched(&builder->tracks);
	builder_frame_samples(builder);
	tracks_finish(&builder->tracks);
}
