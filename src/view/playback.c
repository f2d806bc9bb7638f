#include "view/playback.h"

// A sink that stands before the real one, to notice a cancellation.
struct guard {
	struct sink sink;
	struct sink *next;
	const atomic_bool *cancelled;
};

static bool guard_consume(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	const struct guard *guard = (struct guard *)sink;
	if (guard->cancelled && *guard->cancelled)
		return fail_with(error, ERROR_GONE, "the request was withdrawn");
	return guard->next->consume(guard->next, events, count, error);
}

// The kept events of one thread that are still to be merged with its calls.
struct pending {
	const struct event *next;
	const struct event *end;
	uint64_t next_ns;
};

static struct pending pending_of(const GArray *events)
{
	if (!events)
		return (struct pending){ .next_ns = UINT64_MAX };
	const struct event *first = (const struct event *)events->data;
	return (struct pending){ first, first + events->len, first->time_ns };
}

static inline void pending_emit(struct pending *pending, uint64_t before_ns, struct emitter *out)
{
	while (G_UNLIKELY(pending->next_ns < before_ns)) {
		emit(out, *pending->next++);
		pending->next_ns =
			pending->next < pending->end ? pending->next->time_ns : UINT64_MAX;
	}
}

// Of each row, the spans not yet ended. The first is open if its level is above the depth reached.
struct level {
	const struct span *next;
	const struct span *end;
	uint64_t open_until_ns;
};

static inline bool is_callee(const struct row *row, const struct span *span,
			     const struct level *caller)
{
	return row_end_ns(row, span) <= caller->open_until_ns &&
	       (!(span->tag & SPAN_WITH_CALLER) || span->start_ns == caller->next->start_ns);
}

// emit(), but filled in place: an event that is put together and then copied stalls the CPU.
static inline void emit_edge(struct emitter *out, const struct event *blank, enum event_kind kind,
			     uint64_t time_ns, uint32_t tag)
{
	struct event *event = &out->events[out->count++];
	*event = *blank;
	event->time_ns = time_ns;
	event->id = tag & SPAN_FUNCTION;
	event->kind = kind;
	if (G_UNLIKELY(tag & ~(SPAN_FUNCTION | SPAN_WITH_CALLER)))
		event->flags = kind == EVENT_BEGIN ? span_begin_flags(tag) : span_end_flags(tag);
	if (G_UNLIKELY(out->count == EMITTER_BATCH))
		emitter_flush(out, NULL);
}

static void playback_calls(const struct playback *playback, const struct track *track,
			   struct pending *pending, struct emitter *out)
{
	g_autofree struct level *levels = g_new0(struct level, (size_t)track->row_count + 1);
	for (uint32_t i = 0; i < (playback->outermost_only ? 1 : track->row_count); i++) {
		const struct row *row = &track->rows[i];
		if (row->count) {
			struct row_part part = row_part(row, &playback->range);
			levels[i].next = row->spans + part.first;
			levels[i].end = row->spans + part.end;
		}
	}
	const struct event blank = { .thread = track->key.thread };
	for (uint32_t depth = 0;;) {
		struct level *level = &levels[depth];
		const struct span *span = level->next;
		const struct row *row = &track->rows[depth];
		if (span < level->end && !out->error &&
		    (!depth || is_callee(row, span, level - 1))) {
			level->open_until_ns = row_end_ns(row, span);
			depth++;
			pending_emit(pending, span->start_ns + 1, out);
			emit_edge(out, &blank, EVENT_BEGIN, span->start_ns, span->tag);
		} else if (depth) {
			level--, depth--;
			pending_emit(pending, level->open_until_ns, out);
			emit_edge(out, &blank, EVENT_END, level->open_until_ns, level->next++->tag);
		} else {
			return;
		}
	}
}

static void playback_track_events(const struct track *track, struct emitter *out)
{
	for (size_t i = 0; i < track->events->len; i++) {
		const struct event *event = &g_array_index(track->events, struct event, i);
		if (event->kind != EVENT_GAP ||
		    !(gap_keeps_sched_order(event) || gap_keeps_thread_order(event)))
			emit(out, *event);
	}
}

bool playback_run(const struct playback *playback, struct sink *sink, GError **error)
{
	const struct chart *chart = playback->chart;
	struct guard guard = { { guard_consume }, sink, playback->cancelled };
	g_autoptr(emitter_t) out = emitter_new(chart->trace, &guard.sink);
	for (size_t i = 0; i < chart->sched_events->len; i++)
		emit(out, g_array_index(chart->sched_events, struct event, i));

	size_t thread_count = chart->thread_events->len;
	g_autofree struct pending *pending = g_new(struct pending, thread_count);
	for (size_t i = 0; i < thread_count; i++)
		pending[i] = pending_of(chart->thread_events->pdata[i]);
	for (size_t i = 0; i < chart->tracks->len; i++) {
		const struct track *track = chart->tracks->pdata[i];
		uint32_t thread = track->key.thread;
		if (track->events)
			playback_track_events(track, out);
		else if (track->key.kind == ROW_CALLS && range_has_thread(&playback->range, thread))
			playback_calls(playback, track, &pending[thread], out);
	}
	for (size_t i = 0; i < thread_count; i++)
		pending_emit(&pending[i], UINT64_MAX, out);
	return emitter_flush(out, error);
}

bool playback_run_cut(const struct playback *playback, struct sink *sink, GError **error)
{
	g_autoptr(range_filter_t) filter = range_filter_new(&playback->range, sink);
	return playback_run(playback, range_filter_sink(filter), error);
}
