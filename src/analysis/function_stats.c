#include "analysis/function_stats.h"

#include "trace/gap.h"
#include "trace/json_fields.h"

struct lane {
	struct metered_call *frames;
	size_t depth, capacity;
	struct call_meter meter;
};

struct stack_weight {
	uint64_t samples, ns;
};

struct gap_totals {
	uint64_t count, ns, lost;
};

struct function_stats {
	struct sink sink;
	struct call_counter counter;
	const struct trace *trace;
	GArray *functions, *lanes;
	GArray *stacks; // Samples that are not yet in `functions`.
	uint64_t samples, last_ns;
	struct gap_totals gaps[GAP_KINDS];
};

static void totals_clear(void *data)
{
	histogram_clear(&((struct function_totals *)data)->durations);
}

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_free(lane->frames);
	g_free(lane->meter.open.counts);
	*lane = (struct lane){ 0 };
}

// With room for `count` more frames.
static struct lane *lane_of(struct function_stats *stats, uint32_t thread, size_t count)
{
	if (thread >= stats->lanes->len)
		g_array_set_size(stats->lanes, thread + 1);
	struct lane *lane = &g_array_index(stats->lanes, struct lane, thread);
	if (lane->depth + count > lane->capacity) {
		lane->capacity = 2 * lane->depth + count;
		lane->frames = g_renew(struct metered_call, lane->frames, lane->capacity);
	}
	return lane;
}

static struct function_totals *all_totals(struct function_stats *stats)
{
	if (stats->functions->len < trace_function_count(stats->trace))
		g_array_set_size(stats->functions, trace_function_count(stats->trace));
	return (struct function_totals *)stats->functions->data;
}

// Takes calls until one needs more than counting, and returns that one.
static const struct ended_call *add_plain_calls(struct function_totals *functions,
						const struct ended_call *call,
						const struct ended_call *end)
{
	uint64_t *cells[EMITTER_BATCH];
	size_t count = 0;
	for (end = call + MIN(end - call, EMITTER_BATCH); call < end; call++) {
		struct function_totals *totals = &functions[call->function];
		if (G_UNLIKELY(call->begin_flags | call->end_flags))
			break;
		uint64_t *cell = histogram_reserve(&totals->durations, call->duration_ns);
		if (G_UNLIKELY(!cell))
			break;
		__builtin_prefetch(cell, 1);
		cells[count++] = cell;
		totals->self_ns += call->self_ns;
		totals->total_ns += call->outermost ? call->duration_ns : 0;
	}
	for (size_t i = 0; i < count; i++)
		++*cells[i];
	return call;
}

static void take_calls(struct call_counter *counter, const struct ended_call *calls, size_t count,
		       uint64_t latest_ns)
{
	struct function_stats *stats =
		(struct function_stats *)((char *)counter -
					  offsetof(struct function_stats, counter));
	struct function_totals *functions = all_totals(stats);
	stats->last_ns = MAX(stats->last_ns, latest_ns);
	const struct ended_call *end = calls + count;
	for (const struct ended_call *call = calls;
	     (call = add_plain_calls(functions, call, end)) < end; call++) {
		struct function_totals *totals = &functions[call->function];
		histogram_add(&totals->durations, call->duration_ns);
		totals->self_ns += call->self_ns;
		totals->total_ns += call->outermost ? call->duration_ns : 0;
		totals->resumed += !!(call->begin_flags & EVENT_CONTINUED);
		totals->inferred += !!((call->begin_flags | call->end_flags) &
				       (EVENT_INFERRED | EVENT_UNFINISHED));
	}
}

// Takes the spans of one thread that `event` begins with, and returns the first other event.
static const struct event *take_spans(struct function_stats *stats, const struct event *event,
				      const struct event *end)
{
	const uint32_t thread = event->thread;
	struct lane *lane = lane_of(stats, thread, end - event);
	struct call_meter meter = lane->meter;
	struct ended_call calls[EMITTER_BATCH];
	size_t count = 0, depth = lane->depth;
	for (; event < end && event->thread == thread && event->kind <= EVENT_END; event++) {
		if (event->kind == EVENT_BEGIN) {
			open_calls_admit(&meter.open, event->id);
			lane->frames[depth++] =
				call_meter_begin(&meter, event->id, event->time_ns, event->flags);
		} else {
			g_assert(depth);
			calls[count++] = call_meter_end(&meter, &lane->frames[--depth],
							event->time_ns, event->flags);
		}
	}
	lane->meter = meter;
	lane->depth = depth;
	if (count)
		take_calls(&stats->counter, calls, count, event[-1].time_ns);
	// The thread may well have ended, and a trace can have any number of those.
	if (!depth && event < end && event->thread != thread)
		lane_clear(lane);
	return event;
}

static void take_other(struct function_stats *stats, const struct event *event)
{
	stats->last_ns = MAX(stats->last_ns, event->time_ns);
	if (event->kind == EVENT_SAMPLE) {
		stats->samples++;
		if (event->id == NO_STACK)
			return;
		if (event->id >= stats->stacks->len)
			g_array_set_size(stats->stacks, event->id + 1);
		struct stack_weight *weight =
			&g_array_index(stats->stacks, struct stack_weight, event->id);
		weight->samples++;
		weight->ns += event->weight_ns;
	} else if (event->kind == EVENT_GAP && !gap_is_lead_in(event)) {
		struct gap_totals *gaps = &stats->gaps[event->id];
		gaps->count++;
		gaps->ns += event->duration_ns;
		// A loss of unknown size is at least one event.
		gaps->lost += gap_is_loss(event->id) ? MAX(event->lost, 1) : 0;
	}
}

static bool stats_consume(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	struct function_stats *stats = (struct function_stats *)sink;
	for (const struct event *event = events, *end = events + count; event < end;) {
		if (event->kind == EVENT_BEGIN || event->kind == EVENT_END)
			event = take_spans(stats, event, event + MIN(end - event, EMITTER_BATCH));
		else
			take_other(stats, event++);
	}
	return true;
}

struct function_stats *function_stats_new(const struct trace *trace)
{
	struct function_stats *stats = g_new0(struct function_stats, 1);
	stats->sink.consume = stats_consume;
	stats->counter.take = take_calls;
	stats->trace = trace;
	stats->functions = g_array_new(false, true, sizeof(struct function_totals));
	g_array_set_clear_func(stats->functions, totals_clear);
	stats->lanes = g_array_new(false, true, sizeof(struct lane));
	g_array_set_clear_func(stats->lanes, lane_clear);
	stats->stacks = g_array_new(false, true, sizeof(struct stack_weight));
	return stats;
}

void function_stats_free(struct function_stats *stats)
{
	if (!stats)
		return;
	g_array_unref(stats->functions);
	g_array_unref(stats->lanes);
	g_array_unref(stats->stacks);
	g_free(stats);
}

struct sink *function_stats_sink(struct function_stats *stats)
{
	return &stats->sink;
}

struct call_counter *function_stats_counter(struct function_stats *stats)
{
	return &stats->counter;
}

static void spread_samples(struct function_stats *stats)
{
	struct function_totals *functions = all_totals(stats);
	// By function: the last stack that counted it, plus one.
	g_autofree uint32_t *counted = g_new0(uint32_t, stats->functions->len);
	for (uint32_t id = 0; id < stats->stacks->len; id++) {
		struct stack_weight weight = g_array_index(stats->stacks, struct stack_weight, id);
		for (uint32_t at = id; weight.samples && at != NO_STACK;) {
			const struct trace_stack *stack = trace_stack(stats->trace, at);
			struct function_totals *totals = &functions[stack->function];
			if (at == id) {
				totals->self_samples += weight.samples;
				totals->self_ns += weight.ns;
			}
			if (counted[stack->function] != id + 1) {
				totals->samples += weight.samples;
				totals->total_ns += weight.ns;
			}
			counted[stack->function] = id + 1;
			at = stack->parent;
		}
	}
	g_array_set_size(stats->stacks, 0);
}

const struct function_totals *function_stats_get(struct function_stats *stats, uint32_t function)
{
	if (function >= stats->functions->len)
		g_array_set_size(stats->functions, function + 1);
	if (stats->stacks->len)
		spread_samples(stats);
	return &g_array_index(stats->functions, struct function_totals, function);
}

json_t *function_json(const struct trace *trace, uint32_t function)
{
	const struct trace_function *entry = trace_function(trace, function);
	return json_pack("{so so so sI so*}", "name", text_json(entry->name), "module",
			 text_json(entry->module), "file", text_json(entry->file), "line",
			 (json_int_t)entry->line, "symbol",
			 *entry->symbol ? text_json(entry->symbol) : NULL);
}

json_t *function_stats_rows(struct function_stats *stats)
{
	json_t *rows = json_array();
	all_totals(stats);
	for (uint32_t id = 0; id < stats->functions->len; id++) {
		const struct function_totals *totals = function_stats_get(stats, id);
		if (!totals->durations.count && !totals->samples)
			continue;
		json_t *row = function_json(stats->trace, id);
		field_set_count(row, "id", id);
		field_set_count(row, "calls", totals->durations.count - totals->resumed);
		field_set_count(row, "total_ns", totals->total_ns);
		field_set_count(row, "self_ns", totals->self_ns);
		field_set_count(row, "p50_ns", histogram_quantile(&totals->durations, 0.5));
		field_set_count(row, "p99_ns", histogram_quantile(&totals->durations, 0.99));
		field_set_count(row, "p999_ns", histogram_quantile(&totals->durations, 0.999));
		field_set_count(row, "max_ns", totals->durations.max);
		field_set_count(row, "inferred", totals->inferred);
		if (stats->samples) {
			field_set_count(row, "samples", totals->samples);
			field_set_count(row, "self_samples", totals->self_samples);
		}
		json_array_append_new(rows, row);
	}
	return rows;
}

void function_stats_summarise(const struct function_stats *stats, json_t *object)
{
	uint64_t calls = 0, lost = 0;
	for (uint32_t id = 0; id < stats->functions->len; id++) {
		const struct function_totals *totals =
			&g_array_index(stats->functions, struct function_totals, id);
		calls += totals->durations.count - totals->resumed;
	}
	json_t *rows = json_array();
	for (enum gap_kind kind = 0; kind < (enum gap_kind)GAP_KINDS; kind++) {
		const struct gap_totals *gaps = &stats->gaps[kind];
		lost += gaps->lost;
		if (!gaps->count || kind == GAP_UNRECORDED)
			continue;
		json_t *row = json_pack("{ss}", "kind", gap_name(kind));
		field_set_count(row, "count", gaps->count);
		field_set_count(row, "ns", gaps->ns);
		field_set_count(row, "lost", gaps->lost);
		json_array_append_new(rows, row);
	}
	field_set_count(object, "calls", calls);
	field_set_count(object, "samples", stats->samples);
	field_set_count(object, "lost_events", lost);
	json_object_set_new(object, "gaps", rows);
}

uint64_t function_stats_last_ns(const struct function_stats *stats)
{
	return stats->last_ns;
}
