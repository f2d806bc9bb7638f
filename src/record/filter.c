#include "record/filter.h"

#include <string.h>

#include "trace/json_fields.h"

enum {
	IS_START = 1,
	IS_STOP = 2,
};

struct mark {
	uint64_t time_ns;
	uint8_t roles;
};

// The first reading.
struct finder {
	struct sink sink;
	struct trace *trace;
	struct pattern *start, *stop;
	GByteArray *roles; // Of each function.
	GArray *marks;
};

struct thread {
	GArray *stack; // Of struct event: the begins that are open.
	size_t edges_passed; // Odd while it is inside a window.
	size_t shown; // How many of the open begins have been passed on before.
};

// The second.
struct cutter {
	struct sink sink;
	GArray *edges; // The times at which windows open and close, by turns.
	GArray *threads;
	struct emitter *out;
};

char **filter_names(const char *text, GError **error)
{
	g_autofree char *inner = g_strstrip(g_strdup(text));
	if (*inner == '(' && g_str_has_suffix(inner, ")"))
		*inner = inner[strlen(inner) - 1] = ' ';
	g_auto(GStrv) names = NULL;
	int count = 0;
	if (!g_shell_parse_argv(inner, &count, &names, NULL) || count != 2) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "'%s' is not two function names, as in --filter '(begin end)'", text);
		return NULL;
	}
	for (char **name = names; *name; name++) {
		g_autoptr(pattern_t) pattern = pattern_new(*name, false, error);
		if (!pattern)
			return NULL;
	}
	return g_steal_pointer(&names);
}

const char *const filter_marks[] = { "magic_trace_stop_indicator", "rearview_snapshot", NULL };

bool filter_means_marks(const struct pattern *pattern)
{
	return g_strcmp0(pattern_name(pattern), ".") == 0;
}

static bool is_call_of(const struct pattern *pattern, const struct trace_function *function)
{
	if (filter_means_marks(pattern))
		return g_strv_contains(filter_marks, function->name);
	enum match_kind kind = pattern_match(pattern, function);
	return kind != MATCH_NONE && kind != MATCH_COLD;
}

static bool find(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct finder *finder = (struct finder *)sink;
	while (finder->roles->len < trace_function_count(finder->trace)) {
		const struct trace_function *function =
			trace_function(finder->trace, finder->roles->len);
		uint8_t roles = (is_call_of(finder->start, function) ? IS_START : 0) |
				(is_call_of(finder->stop, function) ? IS_STOP : 0);
		g_byte_array_append(finder->roles, &roles, 1);
	}
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind != EVENT_BEGIN || (event->flags & EVENT_CONTINUED))
			continue;
		struct mark mark = { event->time_ns, finder->roles->data[event->id] };
		if (event->flags & EVENT_INFERRED)
			mark.roles &= ~IS_STOP; // It was called earlier than this.
		if (mark.roles)
			g_array_append_val(finder->marks, mark);
	}
	return true;
}

static int compare_marks(const void *left, const void *right)
{
	const struct mark *a = left, *b = right;
	return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

static void warn_of_drops(const struct finder *finder, struct trace *trace)
{
	size_t i;
	json_t *drop;
	json_array_foreach(json_object_get(trace_notes(finder->trace), "dropped"), i, drop) {
		const char *name = field_text(drop, "name");
		struct trace_function function = { name, name, field_text(drop, "module"), "", 0 };
		if (is_call_of(finder->start, &function) || is_call_of(finder->stop, &function))
			trace_warn(
				trace,
				"--filter misses the later calls of %s, which lost its probes during the recording",
				name);
	}
}

// Warnings go to `trace`.
static GArray *find_edges(char **names, event_producer *produce, void *data, struct trace *trace,
			  GError **error)
{
	g_autoptr(trace_t) scratch = trace_new();
	g_autoptr(pattern_t) start = pattern_new(names[0], false, NULL);
	g_autoptr(pattern_t) stop = pattern_new(names[1], false, NULL);
	g_autoptr(GByteArray) roles = g_byte_array_new();
	g_autoptr(GArray) marks = g_array_new(false, false, sizeof(struct mark));
	struct finder finder = { { find }, scratch, start, stop, roles, marks };
	if (!produce(data, scratch, &finder.sink, error))
		return NULL;
	g_array_sort(marks, compare_marks);
	GArray *edges = g_array_new(false, false, sizeof(uint64_t));
	uint8_t seen = 0;
	for (size_t i = 0; i < marks->len; i++) {
		struct mark mark = g_array_index(marks, struct mark, i);
		seen |= mark.roles;
		if (mark.roles & (edges->len % 2 ? IS_STOP : IS_START))
			g_array_append_val(edges, mark.time_ns);
	}
	warn_of_drops(&finder, trace);
	if (seen == IS_START)
		trace_warn(
			trace,
			"the recording has no call of '%s', so --filter keeps all after the first of '%s'",
			names[1], names[0]);
	return edges;
}

static struct thread *thread_of(struct cutter *cutter, uint32_t index)
{
	if (index >= cutter->threads->len)
		g_array_set_size(cutter->threads, index + 1);
	struct thread *thread = &g_array_index(cutter->threads, struct thread, index);
	if (!thread->stack)
		thread->stack = g_array_new(false, false, sizeof(struct event));
	return thread;
}

static void thread_clear(void *thread)
{
	g_clear_pointer(&((struct thread *)thread)->stack, g_array_unref);
}

// Opens and closes the thread's spans at each edge up to that time.
static void pass_edges(struct cutter *cutter, struct thread *thread, uint64_t until_ns)
{
	const uint64_t *edges = (uint64_t *)cutter->edges->data;
	size_t depth = thread->stack->len;
	for (; thread->edges_passed < cutter->edges->len && edges[thread->edges_passed] <= until_ns;
	     thread->edges_passed++) {
		bool opens = thread->edges_passed % 2 == 0;
		for (size_t i = 0; i < depth; i++) {
			struct event event = g_array_index(thread->stack, struct event,
							   opens ? i : depth - 1 - i);
			event.time_ns = edges[thread->edges_passed];
			event.kind = opens ? EVENT_BEGIN : EVENT_END;
			event.flags = opens ? EVENT_INFERRED : EVENT_UNFINISHED;
			if (opens && i < thread->shown)
				event.flags |= EVENT_CONTINUED;
			emit(cutter->out, event);
		}
		thread->shown = depth;
	}
}

static bool cut(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct cutter *cutter = (struct cutter *)sink;
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind != EVENT_BEGIN && event->kind != EVENT_END &&
		    event->kind != EVENT_SAMPLE) {
			emit(cutter->out, *event);
			continue;
		}
		struct thread *thread = thread_of(cutter, event->thread);
		pass_edges(cutter, thread, event->time_ns);
		if (thread->edges_passed % 2)
			emit(cutter->out, *event);
		if (event->kind == EVENT_BEGIN)
			g_array_append_val(thread->stack, *event);
		else if (event->kind == EVENT_END && thread->stack->len)
			g_array_set_size(thread->stack, thread->stack->len - 1);
		thread->shown = MIN(thread->shown, thread->stack->len);
	}
	return emitter_flush(cutter->out, error);
}

bool filter_run(const char *text, enum filter_miss miss, event_producer *produce, void *data,
		struct trace *trace, struct sink *sink, GError **error)
{
	if (!text)
		return produce(data, trace, sink, error);
	g_auto(GStrv) names = filter_names(text, error);
	g_autoptr(GArray) edges = names ? find_edges(names, produce, data, trace, error) : NULL;
	if (!edges)
		return false;
	if (!edges->len && miss == FILTER_MISS_KEEPS_ALL) {
		trace_warn(trace,
			   "the trace is not filtered, because the recording has no call of '%s'",
			   names[0]);
		return produce(data, trace, sink, error);
	}
	if (!edges->len)
		return fail_with(error, ERROR_FAILED,
				 "--filter would leave nothing: the recording has no call of '%s'",
				 names[0]);
	g_autoptr(GArray) threads = g_array_new(false, true, sizeof(struct thread));
	g_array_set_clear_func(threads, thread_clear);
	g_autoptr(emitter_t) out = emitter_new(trace, sink);
	struct cutter cutter = { { cut }, edges, threads, out };
	if (!produce(data, trace, &cutter.sink, error))
		return false;
	json_object_set_new(trace_notes(trace), "filter", text_json(text));
	return true;
}
