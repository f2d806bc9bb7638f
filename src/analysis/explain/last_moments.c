#include "analysis/explain/last_moments.h"

#include "analysis/function_stats.h"
#include "analysis/rows.h"

enum {
	LAST_CALLS = 8,
	MOST_FRAMES = 256, // The innermost ones.
};

struct moment_call {
	uint64_t start_ns, duration_ns;
	uint32_t function;
	bool start_unseen;
	size_t earlier; // How many of the lane's `returned` came before it.
};

struct lane {
	GArray *stack; // Of struct moment_call. Unfinished calls stay when they end.
	size_t depth; // How many have not ended.
	GArray *returned; // The latest calls that those on the stack have made themselves.
	uint64_t latest_ns;
	uint64_t sampled_ns; // Up to when its last sample stands; 0 without samples.
};

struct last_moments {
	struct range range;
	GArray *lanes; // By thread.
};

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_clear_pointer(&lane->stack, g_array_unref);
	g_clear_pointer(&lane->returned, g_array_unref);
}

struct last_moments *last_moments_new(const struct range *range)
{
	struct last_moments *moments = g_new(struct last_moments, 1);
	*moments = (struct last_moments){ *range, g_array_new(false, true, sizeof(struct lane)) };
	g_array_set_clear_func(moments->lanes, lane_clear);
	return moments;
}

void last_moments_free(struct last_moments *moments)
{
	if (!moments)
		return;
	g_array_unref(moments->lanes);
	g_free(moments);
}

static void take_edge(struct lane *lane, const struct event *edge)
{
	if (!lane->stack) {
		lane->stack = g_array_new(false, false, sizeof(struct moment_call));
		lane->returned = g_array_new(false, false, sizeof(struct moment_call));
	}
	if (edge->kind == EVENT_BEGIN) {
		struct moment_call call = { edge->time_ns, 0, edge->id,
					    edge->flags & EVENT_INFERRED, lane->returned->len };
		lane->stack->len = lane->depth++;
		lane->latest_ns = call.start_unseen ? lane->latest_ns : edge->time_ns;
		g_array_append_val(lane->stack, call);
		return;
	}
	struct moment_call *call = &g_array_index(lane->stack, struct moment_call, --lane->depth);
	call->duration_ns = edge->time_ns - call->start_ns;
	if (edge->flags & EVENT_UNFINISHED)
		return;
	size_t first_sibling = lane->depth ? call[-1].earlier : 0;
	lane->returned->len = call->earlier;
	if (lane->returned->len - first_sibling >= 8 * LAST_CALLS)
		g_array_remove_range(lane->returned, first_sibling, 7 * LAST_CALLS);
	g_array_append_vals(lane->returned, call, 1);
	lane->latest_ns = edge->time_ns;
	lane->stack->len = lane->depth;
}

void last_moments_feed(struct last_moments *moments, const struct event *events, size_t count)
{
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind > EVENT_SAMPLE || event->time_ns > moments->range.to_ns ||
		    !range_has_thread(&moments->range, event->thread))
			continue;
		if (event->thread >= moments->lanes->len)
			g_array_set_size(moments->lanes, event->thread + 1);
		struct lane *lane = &g_array_index(moments->lanes, struct lane, event->thread);
		if (event->kind == EVENT_SAMPLE)
			lane->sampled_ns = event->time_ns + event->weight_ns;
		else
			take_edge(lane, event);
	}
}

static json_t *call_json(const struct trace *trace, const struct moment_call *call,
			 uint64_t duration_ns)
{
	json_t *object = function_json(trace, call->function);
	field_set_count(object, "start_ns", call->start_ns);
	field_set_count(object, "duration_ns", duration_ns);
	json_object_set_new(object, "at_least", json_boolean(call->start_unseen));
	return object;
}

// A thread that is killed is woken to die, so its state is the one in which it spent most of the
// time since its last call.
static void add_state(json_t *object, const GArray *stretches, uint64_t from_ns, uint64_t to_ns)
{
	g_autoptr(GArray) parts = stretches_new();
	stretches_append_within(parts, stretches,
				&(struct stretch){ .from_ns = from_ns, .to_ns = to_ns });
	uint64_t sums[TIME_KINDS] = { 0 };
	enum time_kind most = TIME_UNKNOWN;
	for (size_t i = 0; i < parts->len; i++) {
		const struct stretch *part = &g_array_index(parts, struct stretch, i);
		if (part->state < STATE_STOPPED && part->kind != TIME_TRACER)
			sums[part->kind] += part->to_ns - part->from_ns;
		if (sums[part->kind] > sums[most])
			most = part->kind;
	}
	field_set_text(object, "state", time_kind_name(most));
	field_set_count(object, "state_ns", sums[most]);
}

static json_t *thread_json(const struct last_moments *moments, const struct trace *trace,
			   const struct activity *activity, uint32_t id)
{
	const struct lane *lane = &g_array_index(moments->lanes, struct lane, id);
	const struct moment_call *stack = (const struct moment_call *)lane->stack->data;
	json_t *frames = json_array(), *last = json_array();
	size_t count = lane->stack->len;
	uint64_t end_ns = lane->depth ? moments->range.to_ns : stack->start_ns + stack->duration_ns;
	for (size_t i = count - MIN(count, MOST_FRAMES); i < count; i++)
		json_array_append_new(frames,
				      call_json(trace, &stack[i],
						i < lane->depth ? end_ns - stack[i].start_ns :
								  stack[i].duration_ns));
	size_t returned = lane->returned->len;
	for (size_t i = returned - MIN(returned, LAST_CALLS); i < returned; i++) {
		const struct moment_call *call =
			&g_array_index(lane->returned, struct moment_call, i);
		json_array_append_new(last, call_json(trace, call, call->duration_ns));
	}
	const struct trace_thread *thread = trace_thread(trace, id);
	json_t *object =
		json_pack("{si si so so so}", "tid", thread->tid, "pid", thread->pid, "name",
			  text_json(thread->name), "stack", frames, "last_calls", last);
	field_set_count(object, "depth", count);
	field_set_count(object, "latest_ns", lane->latest_ns);
	// A thread that has stopped running gives no more samples, and may have gone on a little.
	uint64_t to_ns = moments->range.to_ns;
	bool is_stale = lane->sampled_ns && lane->sampled_ns < to_ns && to_ns != UINT64_MAX;
	if (is_stale)
		field_set_count(object, "sample_age_ns", to_ns - lane->sampled_ns);
	add_state(object, activity_of_thread(activity, id),
		  is_stale ? lane->sampled_ns : lane->latest_ns, is_stale ? to_ns : end_ns);
	return object;
}

json_t *last_moments_json(const struct last_moments *moments, const struct trace *trace,
			  const struct activity *activity, uint32_t first_thread)
{
	json_t *rows = json_array(), *first = NULL;
	for (uint32_t id = 0; id < moments->lanes->len; id++) {
		const GArray *stack = g_array_index(moments->lanes, struct lane, id).stack;
		if (!stack || !stack->len)
			continue;
		if (id == first_thread)
			first = thread_json(moments, trace, activity, id);
		else
			json_array_append_new(rows, thread_json(moments, trace, activity, id));
	}
	rows_sort(rows, "latest_ns");
	if (first)
		json_array_insert_new(rows, 0, first);
	return rows;
}
