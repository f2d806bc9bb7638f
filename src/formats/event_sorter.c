#include "formats/event_sorter.h"

#include <stdlib.h>

#include "base/units.h"

// An end of a span is no event of its own here: its begin holds the time, in `duration_ns`.
// `arg_count` of a begin holds the flags of its end.
struct event_sorter {
	GArray *events;
	GArray *edges; // Begins and ends that are still to be paired.
	GPtrArray *args;
	GStringChunk *strings;
	uint64_t first_ns, last_ns;
};

struct event_sorter *event_sorter_new(void)
{
	struct event_sorter *sorter = g_new0(struct event_sorter, 1);
	sorter->events = g_array_new(false, false, sizeof(struct event));
	sorter->edges = g_array_new(false, false, sizeof(struct event));
	sorter->args = g_ptr_array_new_with_free_func(g_free);
	sorter->strings = g_string_chunk_new(1 << 16);
	sorter->first_ns = UINT64_MAX;
	return sorter;
}

void event_sorter_free(struct event_sorter *sorter)
{
	if (!sorter)
		return;
	g_array_unref(sorter->events);
	g_array_unref(sorter->edges);
	g_ptr_array_unref(sorter->args);
	g_string_chunk_free(sorter->strings);
	g_free(sorter);
}

static void see_time(struct event_sorter *sorter, uint64_t time_ns)
{
	sorter->first_ns = MIN(sorter->first_ns, time_ns);
	sorter->last_ns = MAX(sorter->last_ns, time_ns);
}

static const struct event_arg *copy_args(struct event_sorter *sorter, const struct event *event)
{
	struct event_arg *args = g_memdup2(event->args, event->arg_count * sizeof(*args));
	g_ptr_array_add(sorter->args, args);
	for (size_t i = 0; i < event->arg_count; i++) {
		args[i].name = g_string_chunk_insert_const(sorter->strings, args[i].name);
		if (args[i].text)
			args[i].text = g_string_chunk_insert_const(sorter->strings, args[i].text);
	}
	return args;
}

void event_sorter_add(struct event_sorter *sorter, const struct event *event)
{
	struct event copy = *event;
	if (event->kind == EVENT_INSTANT)
		copy.args = event->arg_count ? copy_args(sorter, event) : NULL;
	see_time(sorter, event->time_ns);
	g_array_append_val(event->kind <= EVENT_END ? sorter->edges : sorter->events, copy);
}

void event_sorter_add_span(struct event_sorter *sorter, const struct event *begin, uint64_t end_ns)
{
	struct event span = *begin;
	span.duration_ns = MAX(end_ns, begin->time_ns) - begin->time_ns;
	span.arg_count = 0;
	see_time(sorter, begin->time_ns);
	see_time(sorter, begin->time_ns + span.duration_ns);
	g_array_append_val(sorter->events, span);
}

size_t event_sorter_count(const struct event_sorter *sorter)
{
	return sorter->events->len + sorter->edges->len;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int by_thread_and_time(const void *a, const void *b)
{
	const struct event *left = a, *right = b;
	return left->thread != right->thread ? compare_numbers(left->thread, right->thread) :
					       compare_numbers(left->time_ns, right->time_ns);
}

// Puts spans last, thread by thread, in the order of their begins. An end that no begin precedes
// is dropped.
static void pair_edges(struct event_sorter *sorter)
{
	g_array_sort(sorter->edges, by_thread_and_time);
	g_autoptr(GArray) open = g_array_new(false, false, sizeof(uint32_t));
	for (size_t i = 0; i < sorter->edges->len; i++) {
		struct event edge = g_array_index(sorter->edges, struct event, i);
		if (i && edge.thread != g_array_index(sorter->edges, struct event, i - 1).thread)
			g_array_set_size(open, 0);
		if (edge.kind == EVENT_BEGIN) {
			edge.duration_ns = sorter->last_ns - edge.time_ns;
			edge.arg_count = EVENT_INFERRED | EVENT_UNFINISHED;
			g_array_append_vals(open, &sorter->events->len, 1);
			g_array_append_val(sorter->events, edge);
		} else if (open->len) {
			struct event *span =
				&g_array_index(sorter->events, struct event,
					       g_array_index(open, uint32_t, open->len - 1));
			span->duration_ns = edge.time_ns - span->time_ns;
			span->arg_count = edge.flags;
			g_array_set_size(open, open->len - 1);
		}
	}
	g_array_set_size(sorter->edges, 0);
}

// At one moment: other events, then spans of no length, which hold nothing, then the longest.
static int by_time_and_nesting(const void *a, const void *b)
{
	const struct event *left = a, *right = b;
	if (left->time_ns != right->time_ns)
		return compare_numbers(left->time_ns, right->time_ns);
	if (left->kind != EVENT_BEGIN || right->kind != EVENT_BEGIN)
		return (left->kind == EVENT_BEGIN) - (right->kind == EVENT_BEGIN);
	return compare_numbers(right->duration_ns - 1, left->duration_ns - 1);
}

// `open` holds the thread's pending ends, outermost first.
static void end_until(GArray *open, uint64_t time_ns, struct emitter *out)
{
	size_t depth = open->len;
	for (; depth && g_array_index(open, struct event, depth - 1).time_ns <= time_ns; depth--)
		emit(out, g_array_index(open, struct event, depth - 1));
	g_array_set_size(open, depth);
}

// Returns whether the span had to be shortened to fit its parent.
static bool begin_span(GArray *open, struct event *span)
{
	struct event end = { span->time_ns + span->duration_ns, span->thread, span->id,
			     .kind = EVENT_END, .flags = span->arg_count };
	uint64_t limit_ns =
		open->len ? g_array_index(open, struct event, open->len - 1).time_ns : UINT64_MAX;
	bool overlaps = end.time_ns > limit_ns;
	if (overlaps) {
		end.time_ns = limit_ns;
		end.flags |= EVENT_INFERRED;
	}
	g_array_append_val(open, end);
	span->duration_ns = span->arg_count = 0;
	return overlaps;
}

void event_sorter_emit(struct event_sorter *sorter, struct emitter *out)
{
	pair_edges(sorter);
	g_array_sort(sorter->events, by_time_and_nesting);
	g_autoptr(GPtrArray) lanes = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	while (lanes->len < trace_thread_count(out->trace))
		g_ptr_array_add(lanes, g_array_new(false, false, sizeof(struct event)));
	uint64_t overlaps = 0;
	for (size_t i = 0; i < sorter->events->len && !out->error; i++) {
		struct event event = g_array_index(sorter->events, struct event, i);
		event.time_ns -= sorter->first_ns;
		if (event.thread != NO_THREAD)
			end_until(lanes->pdata[event.thread], event.time_ns, out);
		if (event.kind == EVENT_BEGIN)
			overlaps += begin_span(lanes->pdata[event.thread], &event);
		emit(out, event);
	}
	for (size_t i = 0; i < lanes->len; i++)
		end_until(lanes->pdata[i], UINT64_MAX, out);
	if (overlaps)
		trace_warn(out->trace,
			   "%s spans outlast the span they begin in, and were shortened to nest",
			   count_text(overlaps).text);
}
