#include "view/builder.h"

#include "trace/gap.h"
#include "trace/sample_spans.h"
#include "view/tracks.h"

struct open_call {
	uint64_t start_ns;
	uint32_t tag;
};

struct call_stack {
	struct track *track; // It has a row for every depth that was reached.
	struct open_call *calls;
	uint32_t depth;
	uint32_t capacity;
	uint64_t now_ns; // Rows must be in order even if a damaged file is not.
};

struct builder {
	struct sink sink;
	struct chart *chart;
	struct tracks tracks;
	GArray *stacks; // By thread.
	enum row_kind framing; // What the stacks hold: calls, and at the finish samples.
};

static void stack_deepen(struct builder *builder, struct call_stack *stack, uint32_t thread)
{
	if (!stack->track)
		stack->track =
			tracks_get(&builder->tracks,
				   (struct track_key){ builder->framing, thread, NO_CPU, 0 });
	track_row(stack->track, stack->capacity++);
	if ((stack->depth & (stack->depth - 1)) == 0) // Full at each power of two.
		stack->calls =
			g_renew(struct open_call, stack->calls, MAX((size_t)stack->depth * 2, 1));
}

static inline void stack_begin(struct builder *builder, struct call_stack *stack,
			       const struct event *event)
{
	if (G_UNLIKELY(stack->depth == stack->capacity))
		stack_deepen(builder, stack, event->thread);
	uint32_t tag = event->id;
	if (G_UNLIKELY(event->flags))
		tag |= span_begin_bits(event->flags);
	if (stack->depth && stack->calls[stack->depth - 1].start_ns == stack->now_ns)
		tag |= SPAN_WITH_CALLER;
	stack->calls[stack->depth++] = (struct open_call){ stack->now_ns, tag };
}

static inline void stack_end(struct call_stack *stack, uint8_t flags)
{
	const struct open_call *call = &stack->calls[--stack->depth];
	row_append(&stack->track->rows[stack->depth], call->start_ns, stack->now_ns,
		   G_UNLIKELY(flags) ? call->tag | span_end_bits(flags) : call->tag);
}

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

// For all but begins and ends. Returns when the event is over.
static uint64_t keep_event(struct builder *builder, struct event event)
{
	struct chart *chart = builder->chart;
	uint64_t length_ns = 0;
	switch ((enum event_kind)event.kind) {
	case EVENT_SAMPLE:
		length_ns = event.weight_ns;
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
		if (!gap_is_lead_in(&event))
			keep_in_track(builder, ROW_GAPS, event.id, &event);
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

static void builder_add_threads(struct builder *builder)
{
	uint32_t count = trace_thread_count(builder->chart->trace);
	g_array_set_size(builder->stacks, count);
	g_ptr_array_set_size(builder->chart->thread_events, count);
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
			"cut out a part with `rearview export --from --to`");
	builder_add_threads(builder);
	struct call_stack *stacks = (struct call_stack *)builder->stacks->data;
	uint64_t end_ns = chart->end_ns;
	uint64_t calls = 0;
	for (const struct event *event = events; event < events + count; event++) {
		if (G_UNLIKELY(event->kind > EVENT_END)) {
			uint64_t over_ns = keep_event(builder, *event);
			end_ns = MAX(end_ns, over_ns);
			continue;
		}
		struct call_stack *stack = &stacks[event->thread];
		stack->now_ns = MAX(stack->now_ns, event->time_ns);
		end_ns = MAX(end_ns, event->time_ns);
		if (event->kind == EVENT_BEGIN) {
			stack_begin(builder, stack, event);
			calls++;
		} else if (stack->depth) {
			stack_end(stack, event->flags);
		}
	}
	chart->end_ns = end_ns;
	chart->call_count += calls;
	if (end_ns >= CHART_MAX_NS)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "the trace spans more than the 104 days that the viewer can show; "
				 "cut out a part with `rearview export --from --to`");
	return true;
}

static void stack_clear(void *stack)
{
	g_free(((struct call_stack *)stack)->calls);
}

struct builder *builder_new(struct chart *chart)
{
	struct builder *builder = g_new0(struct builder, 1);
	builder->sink.consume = builder_consume;
	builder->chart = chart;
	builder->framing = ROW_CALLS;
	tracks_init(&builder->tracks, chart);
	builder->stacks = g_array_new(false, true, sizeof(struct call_stack));
	g_array_set_clear_func(builder->stacks, stack_clear);
	return builder;
}

void builder_free(struct builder *builder)
{
	if (!builder)
		return;
	tracks_clear(&builder->tracks);
	g_array_unref(builder->stacks);
	g_free(builder);
}

struct sink *builder_sink(struct builder *builder)
{
	return &builder->sink;
}

static void on_sample_edge(void *context, const struct event *edge)
{
	struct builder *builder = context;
	struct call_stack *stack = &g_array_index(builder->stacks, struct call_stack, edge->thread);
	stack->now_ns = MAX(stack->now_ns, edge->time_ns);
	builder->chart->end_ns = MAX(builder->chart->end_ns, edge->time_ns);
	if (edge->kind == EVENT_END) {
		stack_end(stack, 0);
		return;
	}
	static const struct trace_function off_cpu = { "[off CPU]", "", "", "", 0 };
	struct event begin = { .thread = edge->thread, .id = edge->id };
	if (edge->id == OFF_CPU_FRAME)
		begin.id = trace_add_function(builder->chart->trace, &off_cpu);
	stack_begin(builder, stack, &begin);
}

static void builder_frame_samples(struct builder *builder)
{
	const struct chart *chart = builder->chart;
	g_array_set_size(builder->stacks, 0);
	builder_add_threads(builder);
	builder->framing = ROW_SAMPLES;
	struct sample_spans *spans = sample_spans_new(chart->trace, on_sample_edge, builder);
	for (size_t thread = 0; thread < chart->thread_events->len; thread++) {
		const GArray *events = chart->thread_events->pdata[thread];
		for (size_t i = 0; events && i < events->len; i++)
			if (g_array_index(events, struct event, i).kind == EVENT_SAMPLE)
				sample_spans_add(spans, &g_array_index(events, struct event, i));
	}
	sample_spans_finish(spans);
	sample_spans_free(spans);
}

void builder_finish(struct builder *builder)
{
	struct chart *chart = builder->chart;
	builder_frame_samples(builder);
	uint64_t noted_ns =
		json_integer_value(json_object_get(trace_notes(chart->trace), "duration_ns"));
	if (noted_ns < CHART_MAX_NS)
		chart->end_ns = MAX(chart->end_ns, noted_ns);
	tracks_finish(&builder->tracks);
}
