#include "view/playback.h"

static bool check_wanted(const atomic_bool *cancelled, GError **error)
{
	return !cancelled || !*cancelled ||
	       fail_with(error, ERROR_GONE, "the request was withdrawn");
}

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
	return check_wanted(guard->cancelled, error) &&
	       guard->next->consume(guard->next, events, count, error);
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

// One row of a stack of calls that is being walked.
struct level {
	struct row_reader reader;
	uint32_t end; // The index at which the reader stops.
	struct span next; // It ends at UINT64_MAX if there is none.
	struct span open; // If the walk is deeper than this level.
	bool counted, outermost;
};

static inline void level_advance(struct level *level)
{
	if (G_LIKELY(level->reader.index < level->end))
		level->next = row_reader_next(&level->reader);
	else
		level->next.end_ns = UINT64_MAX;
}

// Level 0 has a span that holds all calls, and the last level has none.
static struct level *levels_new(const struct playback *playback, const struct track *track)
{
	struct level *levels = g_new0(struct level, (size_t)track->row_count + 2);
	levels[0].open.end_ns = UINT64_MAX - 1;
	for (uint32_t i = 0; i < (playback->outermost_only ? 1 : track->row_count); i++) {
		struct row_part part = row_part(&track->rows[i], &playback->range);
		levels[i + 1].reader.row = &track->rows[i];
		levels[i + 1].reader.index = part.first;
		levels[i + 1].end = part.end;
	}
	for (uint32_t i = 0; i <= track->row_count; i++)
		level_advance(&levels[i + 1]);
	return levels;
}

static inline bool level_has_callee(const struct level *caller)
{
	const struct span *span = &caller[1].next;
	return (span->end_ns <= caller->open.end_ns) &
	       (!(span->tag & SPAN_WITH_CALLER) | (span->start_ns == caller->open.start_ns));
}

// Calls on their way to the playback's counter.
struct tally {
	struct recursion recursion;
	size_t count;
	struct timed_call calls[EMITTER_BATCH];
};

static void tally_flush(struct tally *tally, const struct playback *playback, struct emitter *out)
{
	if (!tally->count)
		return;
	playback->counter->take(playback->counter, tally->calls, tally->count,
				trace_function_count(playback->chart->trace));
	tally->count = 0;
	check_wanted(playback->cancelled, out->error ? NULL : &out->error);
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

// A call that an edge of the range may cut is left to the sink, and so are its callers.
static inline bool is_counted(const struct playback *playback, struct span span)
{
	return playback->counter && span.start_ns > playback->range.from_ns &&
	       span.end_ns < playback->range.to_ns;
}

static void playback_calls(const struct playback *playback, const struct track *track,
			   struct pending *pending, struct tally *tally, struct emitter *out)
{
	g_autofree struct level *levels = levels_new(playback, track);
	const struct event blank = { .thread = track->key.thread };
	for (struct level *level = levels;
	     level > levels || (level_has_callee(level) && !out->error);) {
		if (!level_has_callee(level) || G_UNLIKELY(out->error)) {
			if (level->outermost)
				recursion_leave(&tally->recursion, level->open.tag & SPAN_FUNCTION);
			if (!level->counted) {
				pending_emit(pending, level->open.end_ns, out);
				emit_edge(out, &blank, EVENT_END, level->open.end_ns,
					  level->open.tag);
			}
			level--;
			continue;
		}
		uint32_t caller = level > levels ? (level->open.tag & SPAN_FUNCTION) + 1 : 0;
		level++;
		struct span span = level->open = level->next;
		level_advance(level);
		uint32_t function = span.tag & SPAN_FUNCTION;
		level->outermost = recursion_enter(&tally->recursion, function, 0, UINT64_MAX);
		level->counted = is_counted(playback, span);
		if (level->counted) {
			struct timed_call *call = &tally->calls[tally->count++];
			*call = (struct timed_call){ span_ns(span), function, caller,
						     level->outermost, 0 };
			if (G_UNLIKELY(span.tag & ~(SPAN_FUNCTION | SPAN_WITH_CALLER)))
				call->flags = span_begin_flags(span.tag) |
					      (span_end_flags(span.tag) & ~EVENT_CONTINUED);
			if (G_UNLIKELY(tally->count == G_N_ELEMENTS(tally->calls)))
				tally_flush(tally, playback, out);
		} else {
			pending_emit(pending, span.start_ns + 1, out);
			emit_edge(out, &blank, EVENT_BEGIN, span.start_ns, span.tag);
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
	struct tally tally = { 0 };
	for (size_t i = 0; i < chart->tracks->len; i++) {
		const struct track *track = chart->tracks->pdata[i];
		uint32_t thread = track->key.thread;
		if (track->events)
			playback_track_events(track, out);
		else if (track->key.kind == ROW_CALLS && range_has_thread(&playback->range, thread))
			playback_calls(playback, track, &pending[thread], &tally, out);
	}
	tally_flush(&tally, playback, out);
	g_free(tally.recursion.until_ns);
	for (size_t i = 0; i < thread_count; i++)
		pending_emit(&pending[i], UINT64_MAX, out);
	return emitter_flush(out, error);
}

bool playback_run_cut(const struct playback *playback, struct sink *sink, GError **error)
{
	g_autoptr(range_filter_t) filter = range_filter_new(&playback->range, sink);
	return playback_run(playback, range_filter_sink(filter), error);
}
