// The routes that the page asks as it pans and zooms. Their work is bounded by the pixels.
#include "base/parallel.h"
#include "view/drawing.h"
#include "view/handlers.h"

enum {
	MAX_SHIFT = 45,
	MAX_PIXELS = 1 << 14,
	MAX_CELLS = 1 << 21, // Rows times pixels.
	CELLS_PER_HELPER = 1 << 15,
	MOST_HELPERS = 3,
	MAX_ARROWS = 400,
	MAX_SCANNED = 200000,
};

// Before the marks of each row, and as large as one. The rows come in any order.
struct row_head {
	uint32_t row, mark_count, unused[2];
};

struct picture {
	const struct chart *chart;
	GArray *rows;
	uint64_t from_ns;
	unsigned shift;
	uint32_t pixels;
	uint8_t *bytes;
	_Atomic size_t next_row, size;
};

static void draw_rows(void *context, size_t painter)
{
	struct picture *picture = context;
	g_autoptr(easel_t) easel = NULL;
	for (size_t i; (i = picture->next_row++) < picture->rows->len;) {
		if (!easel)
			easel = easel_new(picture->from_ns, picture->shift, picture->pixels);
		struct row_head head = { .row = g_array_index(picture->rows, uint32_t, i) };
		const struct row_mark *marks =
			row_draw(chart_row(picture->chart, head.row).row, easel, &head.mark_count);
		size_t size = head.mark_count * sizeof(*marks);
		uint8_t *at =
			picture->bytes + atomic_fetch_add(&picture->size, sizeof(head) + size);
		memcpy(at, &head, sizeof(head));
		memcpy(at + sizeof(head), marks, size);
	}
}

bool answer_marks(struct view_request *request, struct reply *reply, GError **error)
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

	struct picture picture = {
		request->chart,
		rows,
		from_ns,
		shift,
		pixels,
		.bytes = g_malloc(rows->len * (sizeof(struct row_head) +
					       MOST_MARKS(pixels) * sizeof(struct row_mark)))
	};
	size_t helpers = MIN(cells / CELLS_PER_HELPER, MOST_HELPERS);
	parallel_run(helpers + 1, helpers, draw_rows, &picture);
	*reply = reply_bytes("application/octet-stream",
			     g_bytes_new_take(picture.bytes, picture.size));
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
		if (event->kind != EVENT_WAKEUP || (event->flags & EVENT_INFERRED) ||
		    event->id == NO_THREAD || event->thread == NO_THREAD ||
		    event->id == event->thread ||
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

bool answer_wakeups(struct view_request *request, struct reply *reply, GError **error)
{
	struct range range = request_range(request);
	if (!query_check(request->query, error))
		return false;
	*reply = reply_json(wakeups_json(request->chart->sched_events, &range));
	return true;
}
