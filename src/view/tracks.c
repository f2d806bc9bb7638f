#include "view/tracks.h"

#include <float.h>
#include <math.h>

#include "analysis/states.h"
#include "base/parallel.h"
#include "view/drawing.h"

enum {
	CALLS_PER_HELPER = 100000
};

static unsigned key_hash(const void *data)
{
	const struct track_key *key = data;
	return ((key->thread * 8 + key->kind) * 4099 + key->cpu) * 65599 + key->id;
}

static int key_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct track_key)) == 0;
}

void tracks_init(struct tracks *tracks, struct chart *chart)
{
	*tracks = (struct tracks){ chart, g_hash_table_new(key_hash, key_equal) };
}

void tracks_clear(struct tracks *tracks)
{
	g_clear_pointer(&tracks->by_key, g_hash_table_unref);
}

struct track *tracks_get(struct tracks *tracks, struct track_key key)
{
	struct track *track = tracks_find(tracks, key);
	if (!track) {
		track = g_new0(struct track, 1);
		track->key = key;
		g_ptr_array_add(tracks->chart->tracks, track);
		g_hash_table_insert(tracks->by_key, &track->key, track);
	}
	return track;
}

struct track *tracks_find(const struct tracks *tracks, struct track_key key)
{
	return g_hash_table_lookup(tracks->by_key, &key);
}

struct row *track_row(struct track *track, uint32_t depth)
{
	while (track->row_count <= depth) {
		if ((track->row_count & (track->row_count - 1)) == 0) // Full at each power of two.
			track->rows = g_renew(struct row, track->rows,
					      MAX((size_t)track->row_count * 2, 1));
		track->rows[track->row_count++] = (struct row){ .kind = track->key.kind };
	}
	return &track->rows[depth];
}

struct queue_change {
	uint64_t time_ns;
	uint32_t cpu;
	int32_t step;
};

struct sched_rows {
	struct states_listener listener;
	struct tracks *tracks;
	GArray *changes;
};

static void on_thread_span(struct states_listener *listener, const struct state_span *span)
{
	struct sched_rows *rows = (struct sched_rows *)listener;
	if (span->from_ns == span->to_ns || span->state == STATE_UNKNOWN ||
	    span->state == STATE_DEAD)
		return;
	struct track *track =
		tracks_get(rows->tracks, (struct track_key){ ROW_STATES, span->thread, NO_CPU, 0 });
	row_append_cut(track_row(track, 0), span->from_ns, span->to_ns,
		       span->state | (uint32_t)span->cpu << STATE_CPU_SHIFT);
	if (span->state == STATE_RUNNABLE && span->cpu != NO_CPU) {
		struct queue_change changes[] = { { span->from_ns, span->cpu, 1 },
						  { span->to_ns, span->cpu, -1 } };
		g_array_append_vals(rows->changes, changes, G_N_ELEMENTS(changes));
	}
}

static void on_cpu_span(struct states_listener *listener, const struct cpu_span *span)
{
	struct sched_rows *rows = (struct sched_rows *)listener;
	if (span->from_ns == span->to_ns || span->use == CPU_UNKNOWN)
		return;
	struct track *track = tracks_get(
		rows->tracks, (struct track_key){ ROW_RUNNING, NO_THREAD, span->cpu, 0 });
	struct row *row = track_row(track, 0); // A CPU that is only idle has a lane too.
	if (span->use == CPU_BUSY)
		row_append_cut(row, span->from_ns, span->to_ns, span->thread);
}

static int compare_changes(const void *a, const void *b)
{
	const struct queue_change *x = a, *y = b;
	if (x->cpu != y->cpu)
		return x->cpu < y->cpu ? -1 : 1;
	return (x->time_ns > y->time_ns) - (x->time_ns < y->time_ns);
}

void tracks_derive_sched(struct tracks *tracks)
{
	const GArray *events = tracks->chart->sched_events;
	g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct queue_change));
	struct sched_rows rows = { { .thread_span = on_thread_span, .cpu_span = on_cpu_span },
				   tracks,
				   changes };
	struct states *states = states_new(&rows.listener);
	states_feed(states, (const struct event *)events->data, events->len);
	states_finish(states, tracks->chart->end_ns);
	states_free(states);

	g_array_sort(changes, compare_changes);
	int waiting = 0; // It is back at 0 after each CPU's last change.
	for (size_t i = 0; i + 1 < changes->len; i++) {
		const struct queue_change *change = &g_array_index(changes, struct queue_change, i);
		waiting += change->step;
		if (!waiting || change[1].time_ns == change->time_ns)
			continue;
		struct track *track = tracks_get(
			tracks, (struct track_key){ ROW_QUEUE, NO_THREAD, change->cpu, 0 });
		row_append(track_row(track, 0), change->time_ns, change[1].time_ns,
			   value_tag((float)waiting));
	}
}

static int compare_times(const void *a, const void *b)
{
	const struct event *x = a, *y = b;
	return (x->time_ns > y->time_ns) - (x->time_ns < y->time_ns);
}

static void derive_from_events(const struct chart *chart, struct track *track)
{
	g_array_sort(track->events, compare_times); // Stable.
	struct row *row = track_row(track, 0);
	for (size_t i = 0; i < track->events->len; i++) {
		const struct event *event = &g_array_index(track->events, struct event, i);
		uint64_t end_ns = event->time_ns;
		uint32_t tag = event->id;
		if (event->kind == EVENT_GAP) {
			end_ns += event->duration_ns;
		} else if (event->kind == EVENT_COUNTER) {
			end_ns = i + 1 < track->events->len ? event[1].time_ns : chart->end_ns;
			tag = value_tag(
				isnan(event->value) ? 0 : CLAMP(event->value, -FLT_MAX, FLT_MAX));
		}
		row_append_cut(row, event->time_ns, end_ns, tag);
	}
}

static void finish_row(void *chart, size_t number)
{
	struct row *row = (struct row *)chart_row(chart, number).row;
	row_seal(row);
	row_summarise(row);
}

void tracks_finish(struct tracks *tracks)
{
	struct chart *chart = tracks->chart;
	tracks_clear(tracks);

	for (size_t i = chart->tracks->len; i-- > 0;) {
		struct track *track = chart->tracks->pdata[i];
		if (track->events)
			derive_from_events(chart, track);
		if (!track->row_count)
			g_ptr_array_remove_index_fast(chart->tracks, i);
	}
	for (size_t i = 0; i < chart->tracks->len; i++) {
		struct track *track = chart->tracks->pdata[i];
		track->first_row = chart->row_count;
		chart->row_count += track->row_count;
	}
	parallel_run(chart->row_count, chart->call_count / CALLS_PER_HELPER, finish_row, chart);
}
