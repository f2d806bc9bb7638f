#include "analysis/function_stats.h"

#include "formats/recursion_tables.h"
#include "trace/gap.h"
#include "trace/json_fields.h"

enum {
	PREFETCH_CALLS = 32
};

struct frame {
	uint64_t start_ns;
	struct timed_call call;
};

struct lane {
	struct recursion recursion; // First: see recursion_tables.h.
	struct frame *frames;
	size_t depth, capacity;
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
	size_t recursion_entries;
	GArray *in_callees_ns; // By function plus one; not yet taken from its self time.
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
	g_free(lane->recursion.until_ns);
}

// With room for `count` more frames, and for every function.
static struct lane *lane_of(struct function_stats *stats, uint32_t thread, size_t count)
{
	if (thread >= stats->lanes->len)
		g_array_set_size(stats->lanes, thread + 1);
	struct lane *lane = &g_array_index(stats->lanes, struct lane, thread);
	if (lane->depth + count > lane->capacity) {
		lane->capacity = 2 * lane->depth + count;
		lane->frames = g_renew(struct frame, lane->frames, lane->capacity);
	}
	uint32_t function_count = trace_function_count(stats->trace);
	if (lane->recursion.size < function_count) {
		recursion_renew(&lane->recursion, function_count, stats->lanes,
				&stats->recursion_entries);
		for (size_t i = 0; i < lane->depth; i++)
			recursion_enter(&lane->recursion, lane->frames[i].call.function, 0,
					UINT64_MAX);
	}
	return lane;
}

static struct function_totals *totals_for(struct function_stats *stats, uint32_t count)
{
	if (stats->functions->len < count)
		g_array_set_size(stats->functions, count);
	if (stats->in_callees_ns->len <= count)
		g_array_set_size(stats->in_callees_ns, count + 1);
	return (struct function_totals *)stats->functions->data;
}

static struct function_totals *all_totals(struct function_stats *stats)
{
	return totals_for(stats, trace_function_count(stats->trace));
}

static inline void add_times(struct function_totals *totals, uint64_t *in_callees_ns,
			     const struct timed_call *call)
{
	totals->self_ns += call->duration_ns;
	totals->total_ns += call->duration_ns & -(uint64_t)call->outermost;
	in_callees_ns[call->caller] += call->duration_ns;
}

// Takes calls until one needs more than counting, and returns that one.
static __attribute__((noinline)) const struct timed_call *
add_plain_calls(struct function_totals *functions, uint64_t *in_callees_ns,
		const struct timed_call *call, const struct timed_call *end)
{
	for (; call < end && !call->flags; call++) {
		__builtin_prefetch(call + PREFETCH_CALLS);
		const struct timed_call copy = *call;
		struct function_totals *totals = &functions[copy.function];
		if (G_UNLIKELY(!histogram_add_quickly(&totals->durations, copy.duration_ns)))
			break;
		add_times(totals, in_callees_ns, &copy);
	}
	return call;
}

static void take_calls(struct call_counter *counter, const struct timed_call *calls, size_t count,
		       uint32_t function_count)
{
	struct function_stats *stats =
		(struct function_stats *)((char *)counter -
					  offsetof(struct function_stats, counter));
	struct function_totals *functions = totals_for(stats, function_count);
	uint64_t *in_callees_ns = (uint64_t *)stats->in_callees_ns->data;
	const struct timed_call *end = calls + count;
	for (const struct timed_call *call = calls;
	     (call = add_plain_calls(functions, in_callees_ns, call, end)) < end; call++) {
		struct function_totals *totals = &functions[call->function];
		histogram_add(&totals->durations, call->duration_ns);
		add_times(totals, in_callees_ns, call);
		totals->resumed += !!(call->flags & EVENT_CONTINUED);
		totals->inferred += !!(call->flags & (EVENT_INFERRED | EVENT_UNFINISHED));
	}
}

// Takes the spans of one thread that `event` begins with, and returns the first other event.
static const struct event *take_spans(struct function_stats *stats, const struct event *event,
				      const struct event *end)
{
	const uint32_t thread = event->thread;
	struct lane *lane = lane_of(stats, thread, end - event);
	struct timed_call calls[EMITTER_BATCH];
	struct frame *frames = lane->frames;
	size_t count = 0, depth = lane->depth;
	for (; event < end && event->thread == thread && event->kind <= EVENT_END; event++) {
		if (event->kind == EVENT_BEGIN) {
			uint32_t caller = depth ? frames[depth - 1].call.function + 1 : 0;
			bool outermost =
				recursion_enter(&lane->recursion, event->id, 0, UINT64_MAX);
			frames[depth++] =
				(struct frame){ event->time_ns,
						{ 0, event->id, caller, outermost, event->flags } };
			continue;
		}
		g_assert(depth);
		struct timed_call *call = &calls[count++];
		*call = frames[--depth].call;
		call->duration_ns = event->time_ns - frames[depth].start_ns;
		call->flags |= event->flags & ~EVENT_CONTINUED;
		if (call->outermost)
			recursion_leave(&lane->recursion, call->function);
	}
	lane->depth = depth;
	stats->last_ns = MAX(stats->last_ns, event[-1].time_ns);
	if (count)
		take_calls(&stats->counter, calls, count, trace_function_count(stats->trace));
	// The thread may well have ended, and a trace can have any number of those.
	if (!depth && event < end && event->thread != thread) {
		g_clear_pointer(&lane->frames, g_free);
		lane->capacity = 0;
	}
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
	} else if (event->kind == EVENT_GAP && event->id != GAP_UNRECORDED &&
		   !gap_is_lead_in(event)) {
		struct gap_totals *gaps = &stats->gaps[gap_shown_kind(event)];
		gaps->count++;
		gaps->ns += event->duration_ns;
		// A loss of unknown size is at least one event. An inferred one is only time that
		// no ring reached back to.
		if (gap_is_loss(event->id) && !(event->flags & EVENT_INFERRED))
			gaps->lost += MAX(event->lost, 1);
	}
}

static bool is_sched(const struct event *event)
{
	return event->kind >= EVENT_SWITCH && event->kind <= EVENT_MIGRATION;
}

// Returns the first other event.
static const struct event *skip_sched(struct function_stats *stats, const struct event *event,
				      const struct event *end)
{
	while (event < end && is_sched(event))
		event++;
	stats->last_ns = MAX(stats->last_ns, event[-1].time_ns);
	return event;
}

static bool stats_consume(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	struct function_stats *stats = (struct function_stats *)sink;
	for (const struct event *event = events, *end = events + count; event < end;) {
		if (event->kind == EVENT_BEGIN || event->kind == EVENT_END)
			event = take_spans(stats, event, event + MIN(end - event, EMITTER_BATCH));
		else if (is_sched(event))
			event = skip_sched(stats, event, end);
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
	stats->in_callees_ns = g_array_new(false, true, sizeof(uint64_t));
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
	g_array_unref(stats->in_callees_ns);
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
	struct function_totals *totals = &all_totals(stats)[function];
	if (stats->stacks->len)
		spread_samples(stats);
	// Only in a damaged trace can callees outlast their callers.
	uint64_t *in_callees_ns = &g_array_index(stats->in_callees_ns, uint64_t, function + 1);
	totals->self_ns -= MIN(totals->self_ns, *in_callees_ns);
	*in_callees_ns = 0;
	return totals;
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
		if (!gaps->count)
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
	return MAX(stats->last_ns, stats->counter.latest_ns);
}
