#include "view/chart.h"

#include "trace/gap.h"

static void track_free(void *data)
{
	struct track *track = data;
	for (uint32_t i = 0; i < track->row_count; i++)
		row_clear(&track->rows[i]);
	g_free(track->rows);
	if (track->events)
		g_array_unref(track->events);
	g_free(track);
}

static void events_free(void *events)
{
	if (events)
		g_array_unref(events);
}

struct chart *chart_new(struct trace *trace)
{
	struct chart *chart = g_new0(struct chart, 1);
	chart->trace = trace;
	chart->tracks = g_ptr_array_new_with_free_func(track_free);
	chart->sched_events = g_array_new(false, false, sizeof(struct event));
	chart->thread_events = g_ptr_array_new_with_free_func(events_free);
	chart->blocks = g_ptr_array_new_with_free_func(g_free);
	chart->strings = g_string_chunk_new(4096);
	return chart;
}

void chart_free(struct chart *chart)
{
	if (!chart)
		return;
	trace_free(chart->trace);
	g_ptr_array_unref(chart->tracks);
	g_array_unref(chart->sched_events);
	g_ptr_array_unref(chart->thread_events);
	g_ptr_array_unref(chart->blocks);
	g_string_chunk_free(chart->strings);
	g_free(chart);
}

struct row_ref chart_row(const struct chart *chart, uint32_t number)
{
	struct track *const *tracks = (struct track *const *)chart->tracks->pdata;
	size_t low = 0;
	for (size_t high = chart->tracks->len; high - low > 1;) {
		size_t middle = low + (high - low) / 2;
		if (tracks[middle]->first_row <= number)
			low = middle;
		else
			high = middle;
	}
	uint32_t depth = number - tracks[low]->first_row;
	return (struct row_ref){ tracks[low], &tracks[low]->rows[depth], depth };
}

bool gap_keeps_sched_order(const struct event *gap)
{
	return gap->id == GAP_LOST_SCHED || gap->id == GAP_UNRECORDED;
}

bool gap_keeps_thread_order(const struct event *gap)
{
	return gap->thread != NO_THREAD && gap_is_in_thread_order(gap->id);
}

void chart_activity(const struct chart *chart, uint64_t *counts, size_t count)
{
	uint64_t part_ns = (chart->end_ns - chart->start_ns) / count + 1;
	for (uint32_t number = 0; number < chart->row_count; number++) {
		const struct row *row = chart_row(chart, number).row;
		for (uint32_t i = row_find_start(row, chart->start_ns); i < row->count;) {
			uint64_t part = (row_span(row, i).start_ns - chart->start_ns) / part_ns;
			uint32_t next = row_find_start(row, chart->start_ns + (part + 1) * part_ns);
			counts[part] += next - i;
			i = next;
		}
	}
}
