#include "analysis/slowest.h"

struct slowest {
	struct sink sink;
	struct function_set *set;
	size_t most;
	GPtrArray *lanes; // By thread: an array of the chosen begins that are open.
	GArray *calls;
	struct histogram histogram;
};

static GArray *lane_of(struct slowest *slowest, uint32_t thread)
{
	while (thread >= slowest->lanes->len)
		g_ptr_array_add(slowest->lanes, g_array_new(false, false, sizeof(struct event)));
	return slowest->lanes->pdata[thread];
}

static void add_call(struct slowest *slowest, const struct event *begin, const struct event *end)
{
	struct slow_call call = { begin->time_ns, end->time_ns - begin->time_ns, end->thread,
				  end->id,
				  (begin->flags | end->flags) &
					  (EVENT_INFERRED | EVENT_UNFINISHED) };
	histogram_add(&slowest->histogram, call.duration_ns);
	GArray *calls = slowest->calls;
	size_t place = calls->len;
	while (place &&
	       g_array_index(calls, struct slow_call, place - 1).duration_ns < call.duration_ns)
		place--;
	if (place == slowest->most)
		return;
	g_array_insert_val(calls, place, call);
	g_array_set_size(calls, MIN(calls->len, slowest->most));
}

static bool slowest_consume(struct sink *sink, const struct event *events, size_t count,
			    GError **error)
{
	struct slowest *slowest = (struct slowest *)sink;
	const bool *chosen = function_set_flags(slowest->set);
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind > EVENT_END || !chosen[event->id])
			continue;
		GArray *open = lane_of(slowest, event->thread);
		if (event->kind == EVENT_BEGIN)
			g_array_append_vals(open, event, 1);
		else if (open->len)
			add_call(slowest, &g_array_index(open, struct event, --open->len), event);
	}
	return true;
}

struct slowest *slowest_new(struct function_set *set, size_t most)
{
	struct slowest *slowest = g_new0(struct slowest, 1);
	slowest->sink.consume = slowest_consume;
	slowest->set = set;
	slowest->most = most;
	slowest->lanes = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	slowest->calls = g_array_new(false, false, sizeof(struct slow_call));
	return slowest;
}

void slowest_free(struct slowest *slowest)
{
	if (!slowest)
		return;
	g_ptr_array_unref(slowest->lanes);
	g_array_unref(slowest->calls);
	histogram_clear(&slowest->histogram);
	g_free(slowest);
}

struct sink *slowest_sink(struct slowest *slowest)
{
	return &slowest->sink;
}

const GArray *slowest_calls(const struct slowest *slowest)
{
	return slowest->calls;
}

const struct histogram *slowest_histogram(const struct slowest *slowest)
{
	return &slowest->histogram;
}

json_t *histogram_json(const struct histogram *histogram)
{
	json_t *rows = json_array();
	uint64_t counted = 0;
	for (uint64_t to_ns = 1; counted < histogram->count && to_ns; to_ns *= 2) {
		uint64_t below = histogram_count_below(histogram, to_ns);
		if (below)
			json_array_append_new(rows, json_pack("{sI sI sI}", "from_ns",
							      (json_int_t)(to_ns / 2), "to_ns",
							      (json_int_t)to_ns, "calls",
							      (json_int_t)(below - counted)));
		counted = below;
	}
	return rows;
}
