#include "analysis/explain/path_times.h"

#define OUTSIDE NO_NODE

struct frame {
	uint64_t start_ns;
	uint32_t function;
};

// A window that the thread's time has reached.
struct measurement {
	struct path_window window;
	GArray *nodes; // For the floor, and then each frame on the stack.
	uint64_t done_ns;
	size_t stretch; // The one that holds `done_ns`.
};

struct lane {
	GArray *waiting; // Windows; once started, the earliest is last.
	GArray *active;
	GArray *frames;
	uint64_t busy_from_ns; // Until then, only the stack needs keeping.
};

struct path_timer {
	const struct activity *activity;
	GArray *lanes; // By thread; all NULL for one without windows.
	uint64_t from_ns, to_ns;
};

void path_times_init(struct path_times *times, struct call_tree *tree)
{
	*times = (struct path_times){ tree, g_array_new(false, true, sizeof(struct path_time)),
				      g_array_new(false, false, sizeof(struct placed_stretch)) };
}

void path_times_clear(struct path_times *times)
{
	g_array_unref(times->times);
	g_array_unref(times->off_cpu);
}

struct path_time *path_times_at(struct path_times *times, uint32_t node)
{
	if (G_UNLIKELY(node >= times->times->len))
		g_array_set_size(times->times, call_tree_size(times->tree));
	return &g_array_index(times->times, struct path_time, node);
}

void path_append_names(json_t *names, const struct trace *trace, const struct call_tree *tree,
		       uint32_t node)
{
	const struct call_node *nodes = call_tree_nodes(tree);
	size_t depth = nodes[node].depth;
	g_autofree uint32_t *functions = g_new(uint32_t, depth + 1);
	for (size_t i = depth; i; node = nodes[node].parent)
		functions[--i] = nodes[node].function;
	for (size_t i = 0; i < depth; i++)
		json_array_append_new(names, text_json(trace_function(trace, functions[i])->name));
}

static void measurement_clear(void *data)
{
	g_array_unref(((struct measurement *)data)->nodes);
}

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_clear_pointer(&lane->waiting, g_array_unref);
	g_clear_pointer(&lane->active, g_array_unref);
	g_clear_pointer(&lane->frames, g_array_unref);
}

struct path_timer *path_timer_new(const struct activity *activity)
{
	struct path_timer *timer = g_new(struct path_timer, 1);
	*timer = (struct path_timer){ activity, g_array_new(false, true, sizeof(struct lane)),
				      .from_ns = UINT64_MAX };
	g_array_set_clear_func(timer->lanes, lane_clear);
	return timer;
}

void path_timer_free(struct path_timer *timer)
{
	if (!timer)
		return;
	g_array_unref(timer->lanes);
	g_free(timer);
}

void path_timer_add(struct path_timer *timer, const struct path_window *window)
{
	if (window->thread >= timer->lanes->len)
		g_array_set_size(timer->lanes, window->thread + 1);
	struct lane *lane = &g_array_index(timer->lanes, struct lane, window->thread);
	if (!lane->waiting)
		lane->waiting = g_array_new(false, false, sizeof(struct path_window));
	g_array_append_vals(lane->waiting, window, 1);
	timer->from_ns = MIN(timer->from_ns, window->from_ns);
	timer->to_ns = MAX(timer->to_ns, window->to_ns);
}

void path_timer_cover(const struct path_timer *timer, uint64_t *from_ns, uint64_t *to_ns)
{
	*from_ns = MIN(*from_ns, timer->from_ns);
	*to_ns = MAX(*to_ns, timer->to_ns);
}

static int latest_first(const void *a, const void *b)
{
	const struct path_window *left = a, *right = b;
	return (left->from_ns < right->from_ns) - (left->from_ns > right->from_ns);
}

static void lane_start(struct lane *lane)
{
	g_array_sort(lane->waiting, latest_first);
	lane->active = g_array_new(false, false, sizeof(struct measurement));
	g_array_set_clear_func(lane->active, measurement_clear);
	lane->frames = g_array_new(false, false, sizeof(struct frame));
}

static uint32_t current_node(const struct measurement *measurement)
{
	return g_array_index(measurement->nodes, uint32_t, measurement->nodes->len - 1);
}

static uint32_t enter(struct measurement *measurement, const struct frame *frame)
{
	const struct path_window *window = &measurement->window;
	uint32_t node = current_node(measurement);
	if (node != OUTSIDE) {
		uint32_t child = call_tree_child(window->into->tree, node, frame->function);
		node = child == NO_NODE ? node : child;
	} else if (frame->function == window->anchor && frame->start_ns >= window->anchor_ns) {
		node = ROOT_NODE;
	}
	g_array_append_val(measurement->nodes, node);
	return node;
}

static void activate(const struct path_timer *timer, struct lane *lane,
		     const struct path_window *window)
{
	struct measurement measurement = {
		*window, g_array_new(false, false, sizeof(uint32_t)), window->from_ns,
		stretches_find(activity_of_thread(timer->activity, window->thread), window->from_ns)
	};
	uint32_t floor = window->anchor == NO_FUNCTION ? ROOT_NODE : OUTSIDE;
	g_array_append_val(measurement.nodes, floor);
	for (size_t i = 0; i < lane->frames->len; i++)
		enter(&measurement, &g_array_index(lane->frames, struct frame, i));
	g_array_append_val(lane->active, measurement);
}

static void measure_until(const struct path_timer *timer, struct measurement *measurement,
			  uint64_t time_ns)
{
	const struct path_window *window = &measurement->window;
	const GArray *stretches = activity_of_thread(timer->activity, window->thread);
	uint32_t node =
		current_node(measurement) == OUTSIDE ? ROOT_NODE : current_node(measurement);
	time_ns = MIN(time_ns, window->to_ns);
	while (measurement->done_ns < time_ns) {
		struct stretch part =
			g_array_index(stretches, struct stretch, measurement->stretch);
		measurement->stretch += part.to_ns <= time_ns;
		part.from_ns = measurement->done_ns;
		part.to_ns = measurement->done_ns = MIN(part.to_ns, time_ns);
		path_times_at(window->into, node)->ns[part.kind] += part.to_ns - part.from_ns;
		if (part.kind == TIME_BLOCKED || part.kind == TIME_PREEMPTED)
			g_array_append_vals(window->into->off_cpu,
					    (&(struct placed_stretch){ part, node }), 1);
	}
}

// Brings the windows up to the time of the thread's next event.
static void advance(const struct path_timer *timer, struct lane *lane, uint64_t time_ns)
{
	GArray *waiting = lane->waiting;
	lane->busy_from_ns = UINT64_MAX;
	for (; waiting->len; waiting->len--) {
		const struct path_window *next =
			&g_array_index(waiting, struct path_window, waiting->len - 1);
		if (next->from_ns > time_ns) {
			lane->busy_from_ns = next->from_ns;
			break;
		}
		activate(timer, lane, next);
	}
	for (size_t i = lane->active->len; i-- > 0;) {
		struct measurement *measurement =
			&g_array_index(lane->active, struct measurement, i);
		measure_until(timer, measurement, time_ns);
		if (time_ns >= measurement->window.to_ns)
			g_array_remove_index_fast(lane->active, i);
	}
	if (lane->active->len)
		lane->busy_from_ns = 0;
}

static void take_edge(const struct path_timer *timer, struct lane *lane, const struct event *edge)
{
	if (edge->time_ns >= lane->busy_from_ns)
		advance(timer, lane, edge->time_ns);
	struct frame frame = { edge->time_ns, edge->id };
	for (size_t i = 0; i < lane->active->len; i++) {
		struct measurement *measurement =
			&g_array_index(lane->active, struct measurement, i);
		if (edge->kind == EVENT_END) {
			measurement->nodes->len--;
			continue;
		}
		uint32_t node = enter(measurement, &frame);
		if (node != OUTSIDE && !(edge->flags & (EVENT_INFERRED | EVENT_CONTINUED)))
			path_times_at(measurement->window.into, node)->calls++;
	}
	if (edge->kind == EVENT_BEGIN)
		g_array_append_val(lane->frames, frame);
	else
		lane->frames->len--;
}

void path_timer_feed(struct path_timer *timer, const struct event *events, size_t count)
{
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind > EVENT_END || event->thread >= timer->lanes->len)
			continue;
		struct lane *lane = &g_array_index(timer->lanes, struct lane, event->thread);
		if (!lane->waiting || lane->busy_from_ns == UINT64_MAX)
			continue;
		if (G_UNLIKELY(!lane->active))
			lane_start(lane);
		take_edge(timer, lane, event);
	}
}

void path_timer_finish(struct path_timer *timer)
{
	for (size_t i = 0; i < timer->lanes->len; i++) {
		struct lane *lane = &g_array_index(timer->lanes, struct lane, i);
		if (lane->waiting && !lane->active)
			lane_start(lane);
		if (lane->waiting)
			advance(timer, lane, UINT64_MAX);
	}
}
