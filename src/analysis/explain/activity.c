#include "analysis/explain/activity.h"

#include "analysis/states.h"
#include "trace/gap.h"

struct activity {
	struct states_listener listener;
	const struct trace *trace;
	struct states *states;
	GPtrArray *threads, *cpus; // Of arrays of stretches.
	GPtrArray *holds; // By thread: when rearview held it, or its calls were lost.
	GArray *throttles; // `by` is a thread of the process.
	GArray *nothing;
	bool has_states, has_wakers;
};

const char *time_kind_name(enum time_kind kind)
{
	static const char *const names[TIME_KINDS] = { "cpu",	    "blocked", "preempted",
						       "throttled", "tracer",  "unknown" };
	return names[kind];
}

GArray *stretches_new(void)
{
	return g_array_new(false, false, sizeof(struct stretch));
}

static GArray *stretches_at(GPtrArray *table, uint32_t index)
{
	while (index >= table->len)
		g_ptr_array_add(table, stretches_new());
	return table->pdata[index];
}

static void append(GArray *stretches, struct stretch stretch)
{
	if (stretch.to_ns > stretch.from_ns)
		g_array_append_val(stretches, stretch);
}

static void take_thread_span(struct states_listener *listener, const struct state_span *span)
{
	struct activity *activity = (struct activity *)listener;
	struct stretch stretch = { span->from_ns, span->to_ns,	NO_THREAD,
				   span->cpu,	  TIME_UNKNOWN, span->state };
	if (span->state == STATE_RUNNING) {
		stretch.kind = TIME_CPU;
	} else if (span->state == STATE_RUNNABLE) {
		stretch.kind = TIME_PREEMPTED;
	} else if (state_is_asleep(span->state) && span->state != STATE_DEAD) {
		stretch.kind = TIME_BLOCKED;
		stretch.by = span->by == span->thread ? NO_THREAD : span->by;
	}
	append(stretches_at(activity->threads, span->thread), stretch);
}

static void take_cpu_span(struct states_listener *listener, const struct cpu_span *span)
{
	struct activity *activity = (struct activity *)listener;
	activity->has_states = true;
	if (span->use == CPU_BUSY)
		append(stretches_at(activity->cpus, span->cpu),
		       (struct stretch){ span->from_ns, span->to_ns, span->thread, span->cpu,
					 TIME_CPU, STATE_RUNNING });
}

struct activity *activity_new(const struct trace *trace)
{
	struct activity *activity = g_new0(struct activity, 1);
	activity->listener.thread_span = take_thread_span;
	activity->listener.cpu_span = take_cpu_span;
	activity->trace = trace;
	activity->states = states_new(&activity->listener);
	activity->threads = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	activity->cpus = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	activity->holds = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	activity->throttles = stretches_new();
	activity->nothing = stretches_new();
	return activity;
}

void activity_free(struct activity *activity)
{
	if (!activity)
		return;
	states_free(activity->states);
	g_ptr_array_unref(activity->threads);
	g_ptr_array_unref(activity->cpus);
	g_ptr_array_unref(activity->holds);
	g_array_unref(activity->throttles);
	g_array_unref(activity->nothing);
	g_free(activity);
}

static void take_gap(struct activity *activity, const struct event *gap)
{
	struct stretch stretch = { gap->time_ns, gap->time_ns + gap->duration_ns, gap->thread,
				   NO_CPU, .kind = TIME_UNKNOWN };
	if (gap->id == GAP_THROTTLED) {
		stretch.kind = TIME_THROTTLED;
		append(activity->throttles, stretch);
	} else if (gap->id == GAP_TRACER || gap->id == GAP_LOST_CALLS ||
		   gap->id == GAP_DECODE_ERROR) {
		stretch.kind = gap->id == GAP_TRACER ? TIME_TRACER : TIME_UNKNOWN;
		append(stretches_at(activity->holds, gap->thread), stretch);
	}
}

void activity_feed(struct activity *activity, const struct event *events, size_t count)
{
	bool any = false;
	for (const struct event *event = events; event < events + count; event++) {
		if (G_LIKELY(event->kind <= EVENT_SAMPLE))
			continue;
		any = true;
		activity->has_wakers |=
			event->kind == EVENT_WAKEUP && !(event->flags & EVENT_NEW_THREAD);
		if (event->kind == EVENT_GAP && event->thread != NO_THREAD)
			take_gap(activity, event);
	}
	if (any)
		states_feed(activity->states, events, count);
}

static int by_start(const void *a, const void *b)
{
	const struct stretch *left = a, *right = b;
	return (left->from_ns > right->from_ns) - (left->from_ns < right->from_ns);
}

size_t stretches_find(const GArray *stretches, uint64_t time_ns)
{
	size_t low = 0, high = stretches->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (g_array_index(stretches, struct stretch, middle).to_ns > time_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

void stretches_append_within(GArray *out, const GArray *stretches, const struct stretch *limits)
{
	for (size_t i = stretches_find(stretches, limits->from_ns); i < stretches->len; i++) {
		struct stretch part = g_array_index(stretches, struct stretch, i);
		if (part.from_ns >= limits->to_ns)
			break;
		part.from_ns = MAX(part.from_ns, limits->from_ns);
		part.to_ns = MIN(part.to_ns, limits->to_ns);
		append(out, part);
	}
}

// Gives what lies under each of the sorted `covers` its kind. A quota only stops a thread that
// wants to run.
static void overlay(struct activity *activity, uint32_t thread, const GArray *covers)
{
	if (!covers->len)
		return;
	GArray *before = activity->threads->pdata[thread], *after = stretches_new();
	uint64_t done_ns = 0;
	for (size_t i = 0; i < covers->len; i++) {
		struct stretch cover = g_array_index(covers, struct stretch, i);
		cover.from_ns = MAX(cover.from_ns, done_ns);
		if (cover.to_ns <= cover.from_ns)
			continue;
		stretches_append_within(
			after, before,
			&(struct stretch){ .from_ns = done_ns, .to_ns = cover.from_ns });
		size_t first = after->len;
		stretches_append_within(after, before, &cover);
		for (size_t k = first; k < after->len; k++) {
			struct stretch *part = &g_array_index(after, struct stretch, k);
			if (cover.kind != TIME_THROTTLED || part->kind == TIME_PREEMPTED)
				part->kind = cover.kind;
		}
		done_ns = cover.to_ns;
	}
	stretches_append_within(after, before,
				&(struct stretch){ .from_ns = done_ns, .to_ns = UINT64_MAX });
	activity->threads->pdata[thread] = after;
	g_array_unref(before);
}

static void overlay_throttles(struct activity *activity, uint32_t thread)
{
	g_autoptr(GArray) covers = stretches_new();
	int32_t pid = trace_thread(activity->trace, thread)->pid;
	for (size_t i = 0; i < activity->throttles->len; i++) {
		struct stretch throttle = g_array_index(activity->throttles, struct stretch, i);
		if (throttle.by == thread ||
		    (pid && trace_thread(activity->trace, throttle.by)->pid == pid))
			append(covers, throttle);
	}
	overlay(activity, thread, covers);
}

void activity_finish(struct activity *activity, uint64_t end_ns)
{
	states_finish(activity->states, end_ns);
	g_array_sort(activity->throttles, by_start);
	for (uint32_t thread = 0; thread < trace_thread_count(activity->trace); thread++) {
		GArray *own = stretches_at(activity->threads, thread);
		uint64_t known_ns =
			own->len ? g_array_index(own, struct stretch, own->len - 1).to_ns : 0;
		append(own, (struct stretch){ known_ns, UINT64_MAX, NO_THREAD, NO_CPU, TIME_UNKNOWN,
					      STATE_UNKNOWN });
		overlay_throttles(activity, thread);
		g_array_sort(stretches_at(activity->holds, thread), by_start);
		overlay(activity, thread, activity->holds->pdata[thread]);
	}
}

const GArray *activity_of_thread(const struct activity *activity, uint32_t thread)
{
	return activity->threads->pdata[thread];
}

const GArray *activity_of_cpu(const struct activity *activity, uint16_t cpu)
{
	return cpu < activity->cpus->len ? activity->cpus->pdata[cpu] : activity->nothing;
}

bool activity_has_states(const struct activity *activity)
{
	return activity->has_states;
}

bool activity_has_wakers(const struct activity *activity)
{
	return activity->has_wakers;
}
