// Events pass three steps: thread states are added at the cut, the range filter chooses, and the
// threads get the part's own numbers.
#include "analysis/excerpt.h"

#include "analysis/states.h"
#include "trace/json_fields.h"

struct excerpt {
	struct sink intake, numbering;
	struct range range;
	struct trace *whole, *part;
	struct states_listener listener;
	struct states *before; // Of the time before the range; NULL once that has passed.
	struct range_filter *filter;
	struct emitter *to_filter, *out;
	uint32_t *numbers; // By the whole's threads: the part's, plus one.
	uint32_t chosen_count; // The part's later threads only woke one of those.
};

static uint32_t number_thread(struct excerpt *excerpt, uint32_t id)
{
	if (id >= excerpt->range.thread_count)
		return NO_THREAD;
	if (!excerpt->numbers[id]) {
		const struct trace_thread *thread = trace_thread(excerpt->whole, id);
		excerpt->numbers[id] =
			trace_add_thread(excerpt->part, thread->pid, thread->tid, thread->name) + 1;
		trace_name_process(excerpt->part, thread->pid,
				   trace_process_name(excerpt->whole, thread->pid));
	}
	return excerpt->numbers[id] - 1;
}

static bool number_events(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	struct excerpt *excerpt = (void *)((char *)sink - offsetof(struct excerpt, numbering));
	for (size_t i = 0; i < count; i++) {
		struct event event = events[i];
		event.thread = number_thread(excerpt, event.thread);
		if (event.kind == EVENT_SWITCH || event.kind == EVENT_WAKEUP)
			event.id = number_thread(excerpt, event.id);
		emit(excerpt->out, event);
	}
	return emitter_flush(excerpt->out, error);
}

// The range filter itself says who was running.
static void state_thread(struct excerpt *excerpt, struct state_span span)
{
	uint64_t waited_ns = excerpt->range.from_ns - span.ready_ns;
	bool woken = span.state == STATE_RUNNABLE && span.woken;
	if (span.state <= STATE_RUNNING || span.cpu == NO_CPU || (woken && waited_ns > UINT32_MAX))
		return;
	emit(excerpt->to_filter,
	     (struct event){ .time_ns = excerpt->range.from_ns,
			     .thread = span.thread,
			     .id = woken ? span.by : NO_THREAD,
			     .kind = woken ? EVENT_WAKEUP : EVENT_SWITCH,
			     .flags = EVENT_INFERRED,
			     .cpu = span.cpu,
			     .waited_ns = woken ? waited_ns : 0,
			     .sched = { span.state, span.priority, 0, NO_CPU } });
}

static void state_threads(struct excerpt *excerpt)
{
	for (uint32_t id = 0; id < trace_thread_count(excerpt->whole); id++)
		if (range_has_thread(&excerpt->range, id))
			state_thread(excerpt, states_current(excerpt->before, id));
	g_clear_pointer(&excerpt->before, states_free);
}

static bool keeps_sched_order(const struct event *event)
{
	return (event->kind >= EVENT_SWITCH && event->kind <= EVENT_MIGRATION) ||
	       (event->kind == EVENT_GAP &&
		(event->id == GAP_LOST_SCHED || event->id == GAP_UNRECORDED));
}

static bool take_events(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct excerpt *excerpt = (struct excerpt *)sink;
	struct sink *filter = excerpt->to_filter->sink;
	size_t early = 0;
	while (excerpt->before && early < count &&
	       !(keeps_sched_order(&events[early]) &&
		 events[early].time_ns >= excerpt->range.from_ns))
		early++;
	if (early) {
		states_feed(excerpt->before, events, early);
		if (!filter->consume(filter, events, early, error))
			return false;
	}
	if (early == count)
		return true;
	if (excerpt->before)
		state_threads(excerpt);
	return emitter_flush(excerpt->to_filter, error) &&
	       filter->consume(filter, events + early, count - early, error);
}

static bool has_tid(const struct excerpt *excerpt, json_int_t tid)
{
	uint32_t id = trace_find_thread(excerpt->part, (int32_t)tid);
	return !excerpt->range.threads || id < excerpt->chosen_count;
}

static void fit_times(const struct range *range, json_t *notes)
{
	if (field_count(notes, "duration_ns") > range->to_ns)
		field_set_count(notes, "duration_ns", range->to_ns);
	if (field_count(notes, "start_ns") < range->from_ns)
		field_set_count(notes, "start_ns", range->from_ns);

	// Hits refer to snapshots by number, so one outside the range stays, empty.
	size_t i;
	json_t *snapshot;
	json_array_foreach(json_object_get(notes, "snapshots"), i, snapshot) {
		static const char *const keys[] = { "from_ns", "to_ns" };
		for (size_t k = 0; k < G_N_ELEMENTS(keys); k++)
			field_set_count(snapshot, keys[k],
					CLAMP(field_count(snapshot, keys[k]), range->from_ns,
					      range->to_ns));
	}
}

static void fit_notes(struct excerpt *excerpt)
{
	const struct range *range = &excerpt->range;
	if (excerpt->part == excerpt->whole)
		return;
	json_t *notes = trace_notes(excerpt->part);
	g_autoptr(json_t) copy = json_deep_copy(trace_notes(excerpt->whole));
	json_object_update(notes, copy);
	fit_times(range, notes);

	json_t *hits = json_object_get(notes, "hits");
	for (size_t i = json_array_size(hits); i-- > 0;) {
		const json_t *hit = json_array_get(hits, i), *tid = json_object_get(hit, "tid");
		uint64_t start_ns = field_count(hit, "time_ns");
		if (!range_has_snapshot(range, field_count(hit, "snapshot")) ||
		    start_ns > range->to_ns ||
		    start_ns + field_count(hit, "duration_ns") < range->from_ns ||
		    (json_integer_value(tid) && !has_tid(excerpt, json_integer_value(tid))))
			json_array_remove(hits, i);
	}

	if (!range->threads)
		return;
	json_t *bystanders = json_array();
	for (uint32_t id = excerpt->chosen_count; id < trace_thread_count(excerpt->part); id++)
		json_array_append_new(bystanders,
				      json_integer(trace_thread(excerpt->part, id)->tid));
	json_object_set_new(notes, "bystanders", bystanders);
}

struct excerpt *excerpt_new(struct trace *whole, const struct range *range)
{
	struct excerpt *excerpt = g_new(struct excerpt, 1);
	*excerpt = (struct excerpt){ .intake = { take_events },
				     .numbering = { number_events },
				     .range = *range,
				     .whole = whole,
				     .part = range_is_all(range) ?
						     trace_ref(whole) :
						     trace_new_part(whole, range->threads),
				     .numbers = g_new0(uint32_t, range->thread_count) };
	excerpt->before = range->from_ns ? states_new(&excerpt->listener) : NULL;
	for (uint32_t id = 0; range->threads && id < range->thread_count; id++)
		if (range->threads[id])
			excerpt->chosen_count = number_thread(excerpt, id) + 1;
	fit_notes(excerpt);
	return excerpt;
}

void excerpt_free(struct excerpt *excerpt)
{
	if (!excerpt)
		return;
	emitter_free(excerpt->to_filter);
	range_filter_free(excerpt->filter);
	emitter_free(excerpt->out);
	states_free(excerpt->before);
	trace_free(excerpt->part);
	g_free(excerpt->numbers);
	g_free(excerpt);
}

struct trace *excerpt_trace(const struct excerpt *excerpt)
{
	return excerpt->part;
}

struct sink *excerpt_sink(struct excerpt *excerpt, struct sink *next)
{
	excerpt->out = emitter_new(excerpt->part, next);
	excerpt->filter = range_filter_new(&excerpt->range,
					   excerpt->range.threads ? &excerpt->numbering : next);
	excerpt->to_filter = emitter_new(excerpt->whole, range_filter_sink(excerpt->filter));
	return excerpt->before ? &excerpt->intake : excerpt->to_filter->sink;
}

bool excerpt_finish(struct excerpt *excerpt, GError **error)
{
	if (excerpt->before &&
	    excerpt->range.from_ns < field_count(trace_notes(excerpt->whole), "duration_ns"))
		state_threads(excerpt);
	bool sent = emitter_flush(excerpt->to_filter, error);
	fit_notes(excerpt);
	return sent;
}

uint64_t excerpt_thinned(const struct excerpt *excerpt)
{
	return range_filter_thinned(excerpt->filter);
}
