// The routes that the page asks as it pans and zooms. Their work is bounded by the pixels.
#include "view/handlers.h"

enum {
	MAX_SHIFT = 45,
	MAX_PIXELS = 1 << 14,
	MAX_CELLS = 1 << 21, // Rows times pixels.
	MAX_ARROWS = 400,
	MAX_SCANNED = 200000,
};

// For each row one `struct mark` of room, whose `tag` says how many marks follow.
bool answer_marks(struct request *request, struct reply *reply, GError **error)
{
	struct query *query = request->query;
	g_autoptr(GArray) rows = query_numbers(query, "rows", request->chart->row_count);
	uint64_t from_ns = query_number(query, "from", CHART_MAX_NS);
	unsigned shift = query_number(query, "shift", MAX_SHIFT + 1);
	uint32_t pixels = query_number(query, "pixels", MAX_PIXELS + 1);
	if (!query_check(query, error))
		return false;
	size_t cells = (size_t)rows->len * (pixels + 8);
	if (cells > MAX_CELLS)
		return fail_with(error, ERROR_USAGE,
				 "too many pixels: ask for fewer rows at a time");

	GArray *marks = g_array_sized_new(false, false, sizeof(struct mark), cells);
	for (size_t i = 0; i < rows->len; i++) {
		size_t head = marks->len;
		g_array_set_size(marks, head + 1);
		row_draw(chart_row(request->chart, g_array_index(rows, uint32_t, i)).row, from_ns,
			 shift, pixels, marks);
		g_array_index(marks, struct mark, head) =
			(struct mark){ .tag = marks->len - head - 1 };
	}
	size_t size = marks->len * sizeof(struct mark);
	*reply = reply_bytes("application/octet-stream",
			     g_bytes_new_take(g_array_free(marks, false), size));
	return true;
}

static size_t first_event_from(const GArray *events, uint64_t time_ns)
{
	size_t low = 0;
	for (size_t high = events->len; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (g_array_index(events, struct event, middle).time_ns < time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

// Null if there are too many to draw: a part of them would mislead.
static json_t *wakeups_json(const GArray *events, const struct range *range)
{
	g_autoptr(json_t) arrows = json_array();
	size_t first = first_event_from(events, range->from_ns);
	for (size_t i = first; i < events->len; i++) {
		const struct event *event = &g_array_index(events, struct event, i);
		if (event->time_ns > range->to_ns)
			break;
		if (i - first > MAX_SCANNED || json_array_size(arrows) > MAX_ARROWS)
			return json_null();
		if (event->kind != EVENT_WAKEUP || event->id == NO_THREAD ||
		    event->thread == NO_THREAD || event->id == event->thread ||
		    (!range_has_thread(range, event->id) &&
		     !range_has_thread(range, event->thread)))
			continue;
		json_array_append_new(arrows,
				      json_pack("{sI sI sI}", "time_ns", (json_int_t)event->time_ns,
						"waker", (json_int_t)event->id, "thread",
						(json_int_t)event->thread));
	}
	return g_steal_pointer(&arrows);
}

bool answer_wakeups(struct request *request, struct reply *reply, GError **error)
{
	struct range range = request_range(request);
	if (!query_check(request->query, error))
		return false;
	*reply = reply_json(wakeups_json(request->chart->sched_events, &range));
	return true;
}
