// A call's begin is held back until it is sure to stay: when it, or a call inside it, ends and
// is kept, or when something else of its thread has to pass.
#include "trace/range.h"

#include "trace/gap.h"

struct lane {
	GArray *open; // Begins.
	size_t passed; // How many of them have been sent on.
};

struct range_filter {
	struct sink sink;
	struct range range;
	struct emitter *out;
	GArray *lanes; // By thread.
	GArray *last_switches; // By CPU.
	bool sched_started;
	uint64_t thinned;
};

static struct lane *lane_of(struct range_filter *filter, uint32_t thread)
{
	if (thread >= filter->lanes->len)
		g_array_set_size(filter->lanes, thread + 1);
	struct lane *lane = &g_array_index(filter->lanes, struct lane, thread);
	if (!lane->open)
		lane->open = g_array_new(false, false, sizeof(struct event));
	return lane;
}

static void lane_clear(void *data)
{
	g_clear_pointer(&((struct lane *)data)->open, g_array_unref);
}

static void pass_begins(struct range_filter *filter, struct lane *lane)
{
	for (; lane->passed < lane->open->len; lane->passed++) {
		struct event begin = g_array_index(lane->open, struct event, lane->passed);
		if (begin.time_ns < filter->range.from_ns) {
			begin.time_ns = filter->range.from_ns;
			begin.flags |= EVENT_INFERRED;
		}
		emit(filter->out, begin);
	}
}

static void take_end(struct range_filter *filter, struct event end)
{
	const struct range *range = &filter->range;
	struct lane *lane = lane_of(filter, end.thread);
	if (!lane->open->len)
		return;
	size_t top = lane->open->len - 1;
	uint64_t start_ns = g_array_index(lane->open, struct event, top).time_ns;
	bool inside = start_ns < range->to_ns &&
		      (end.time_ns > range->from_ns || start_ns >= range->from_ns);
	if (lane->passed > top || (inside && end.time_ns - start_ns >= range->min_duration_ns)) {
		pass_begins(filter, lane);
		if (end.time_ns > range->to_ns) {
			end.time_ns = range->to_ns;
			end.flags |= EVENT_INFERRED | EVENT_UNFINISHED;
		}
		emit(filter->out, end);
		lane->passed = top;
	} else {
		filter->thinned += inside;
	}
	lane->open->len = top;
}

static uint32_t thread_if_kept(const struct range_filter *filter, uint32_t thread)
{
	return range_has_thread(&filter->range, thread) ? thread : NO_THREAD;
}

static void pass_switch(struct range_filter *filter, struct event event)
{
	if (filter->range.threads) {
		event.thread = thread_if_kept(filter, event.thread);
		event.id = thread_if_kept(filter, event.id);
		event.flags |= EVENT_PARTIAL;
		if (event.thread == NO_THREAD && event.id == NO_THREAD &&
		    !(event.flags & EVENT_BROKEN_LINK))
			return;
	}
	emit(filter->out, event);
}

// Says that nothing is known before the range, and who had each CPU where it begins.
static void start_sched(struct range_filter *filter)
{
	uint64_t from_ns = filter->range.from_ns;
	bool started = filter->sched_started;
	filter->sched_started = true;
	if (started || !from_ns)
		return;
	emit(filter->out, (struct event){ .kind = EVENT_GAP,
					  .id = GAP_UNRECORDED,
					  .thread = NO_THREAD,
					  .cpu = NO_CPU,
					  .duration_ns = from_ns });
	for (size_t cpu = 0; cpu < filter->last_switches->len; cpu++) {
		struct event last = g_array_index(filter->last_switches, struct event, cpu);
		if (last.kind != EVENT_SWITCH ||
		    (last.id == NO_THREAD && last.flags & EVENT_PARTIAL))
			continue;
		last.time_ns = from_ns;
		last.thread = NO_THREAD;
		last.flags = (last.flags & EVENT_PARTIAL) | EVENT_INFERRED;
		pass_switch(filter, last);
	}
}

static void follow_switch(struct range_filter *filter, struct event *event)
{
	if (event->cpu >= filter->last_switches->len)
		g_array_set_size(filter->last_switches, event->cpu + 1);
	struct event *last = &g_array_index(filter->last_switches, struct event, event->cpu);
	if (filter->range.threads && !(event->flags & EVENT_INFERRED) &&
	    last->kind == EVENT_SWITCH && last->id != event->thread)
		event->flags |= EVENT_BROKEN_LINK;
	*last = *event;
}

static void take_sched(struct range_filter *filter, struct event event)
{
	if (event.time_ns >= filter->range.from_ns)
		start_sched(filter);
	if (event.kind == EVENT_SWITCH && !switch_states_thread(&event))
		follow_switch(filter, &event);
	if (event.time_ns < filter->range.from_ns || event.time_ns > filter->range.to_ns)
		return;
	if (event.kind == EVENT_SWITCH)
		pass_switch(filter, event);
	else if (range_has_thread(&filter->range, event.thread))
		emit(filter->out, event);
}

static void take_gap(struct range_filter *filter, struct event gap)
{
	const struct range *range = &filter->range;
	uint64_t end_ns = gap.time_ns + gap.duration_ns;
	bool of_sched = gap.id == GAP_LOST_SCHED || gap.id == GAP_UNRECORDED;
	if (of_sched && gap.time_ns >= range->from_ns)
		start_sched(filter);
	if (of_sched && gap.id == GAP_LOST_SCHED && gap.cpu < filter->last_switches->len)
		g_array_index(filter->last_switches, struct event, gap.cpu) = (struct event){ 0 };
	else if (of_sched && (gap.id == GAP_UNRECORDED || gap.cpu == NO_CPU))
		g_array_set_size(filter->last_switches, 0);
	if (gap.time_ns >= range->to_ns ||
	    (gap.time_ns < range->from_ns && end_ns <= range->from_ns))
		return;
	if (of_sched)
		start_sched(filter);
	else if (gap_is_in_thread_order(gap.id) && gap.thread != NO_THREAD &&
		 gap.time_ns >= range->from_ns)
		pass_begins(filter, lane_of(filter, gap.thread));
	gap.time_ns = MAX(gap.time_ns, range->from_ns);
	gap.duration_ns = MIN(end_ns, range->to_ns) - gap.time_ns;
	emit(filter->out, gap);
}

static void take_event(struct range_filter *filter, const struct event *event)
{
	const struct range *range = &filter->range;
	if (event->kind >= EVENT_SWITCH && event->kind <= EVENT_MIGRATION) {
		take_sched(filter, *event);
	} else if (event->thread != NO_THREAD && !range_has_thread(range, event->thread)) {
		return;
	} else if (event->kind == EVENT_BEGIN) {
		g_array_append_vals(lane_of(filter, event->thread)->open, event, 1);
	} else if (event->kind == EVENT_END) {
		take_end(filter, *event);
	} else if (event->kind == EVENT_GAP) {
		take_gap(filter, *event);
	} else if (event->time_ns >= range->from_ns && event->time_ns < range->to_ns) {
		if (event->kind == EVENT_SAMPLE)
			pass_begins(filter, lane_of(filter, event->thread));
		emit(filter->out, *event);
	}
}

static bool range_consume(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	struct range_filter *filter = (struct range_filter *)sink;
	for (size_t i = 0; i < count; i++)
		take_event(filter, &events[i]);
	return emitter_flush(filter->out, error);
}

struct range_filter *range_filter_new(const struct range *range, struct sink *next)
{
	struct range_filter *filter = g_new0(struct range_filter, 1);
	filter->sink.consume = range_consume;
	filter->range = *range;
	filter->out = emitter_new(NULL, next);
	filter->lanes = g_array_new(false, true, sizeof(struct lane));
	g_array_set_clear_func(filter->lanes, lane_clear);
	filter->last_switches = g_array_new(false, true, sizeof(struct event));
	return filter;
}

void range_filter_free(struct range_filter *filter)
{
	if (!filter)
		return;
	emitter_free(filter->out);
	g_array_unref(filter->lanes);
	g_array_unref(filter->last_switches);
	g_free(filter);
}

struct sink *range_filter_sink(struct range_filter *filter)
{
	return range_is_all(&filter->range) ? filter->out->sink : &filter->sink;
}

uint64_t range_filter_thinned(const struct range_filter *filter)
{
	return filter->thinned;
}
