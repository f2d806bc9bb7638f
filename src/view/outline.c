// All that the page loads once: the tables, the tracks and the overview.
#include <math.h>

#include "trace/gap.h"
#include "view/handlers.h"

enum {
	ACTIVITY_PARTS = 1024
};

static json_t *threads_json(const struct trace *trace)
{
	json_t *threads = json_array();
	for (uint32_t id = 0; id < trace_thread_count(trace); id++) {
		const struct trace_thread *thread = trace_thread(trace, id);
		json_array_append_new(
			threads, json_pack("{si si so so}", "pid", thread->pid, "tid", thread->tid,
					   "name", text_json(thread->name), "process",
					   text_json(trace_process_name(trace, thread->pid))));
	}
	return threads;
}

static void add_value_range(json_t *json, const struct row *row)
{
	float least = 0, most = 0;
	for (uint32_t i = 0; i < row->count; i++) {
		least = fminf(least, tag_value(row_span(row, i).tag));
		most = fmaxf(most, tag_value(row_span(row, i).tag));
	}
	json_object_set_new(json, "least", json_real(least));
	json_object_set_new(json, "most", json_real(most));
}

static const char *track_name(const struct trace *trace, const struct track_key *key)
{
	if (key->kind == ROW_COUNTER)
		return trace_name(trace, key->id);
	return key->kind == ROW_GAPS ? gap_name(key->id) : "";
}

static json_t *track_json(const struct trace *trace, const struct track *track)
{
	static const char *const kinds[] = {
		[ROW_CALLS] = "calls",	     [ROW_SAMPLES] = "samples", [ROW_STATES] = "states",
		[ROW_RUNNING] = "running",   [ROW_QUEUE] = "queue",	[ROW_COUNTER] = "counter",
		[ROW_INSTANTS] = "instants", [ROW_GAPS] = "gaps",
	};
	const struct track_key *key = &track->key;
	json_int_t spans = 0;
	for (uint32_t i = 0; i < track->row_count; i++)
		spans += track->rows[i].count;
	json_t *json =
		json_pack("{ss so so so sI sI sI}", "kind", kinds[key->kind], "thread",
			  key->thread == NO_THREAD ? json_null() : json_integer(key->thread), "cpu",
			  key->cpu == NO_CPU ? json_null() : json_integer(key->cpu), "name",
			  text_json(track_name(trace, key)), "row", (json_int_t)track->first_row,
			  "rows", (json_int_t)track->row_count, "spans", spans);
	if (kind_has_values(key->kind))
		add_value_range(json, track->rows);
	if (key->kind == ROW_GAPS)
		json_object_set_new(json, "loss", json_boolean(gap_is_loss(key->id)));
	return json;
}

static json_t *activity_json(const struct chart *chart)
{
	uint64_t counts[ACTIVITY_PARTS] = { 0 };
	chart_activity(chart, counts, ACTIVITY_PARTS);
	json_t *activity = json_array();
	for (size_t i = 0; i < ACTIVITY_PARTS; i++)
		json_array_append_new(activity, json_integer(counts[i]));
	return activity;
}

bool answer_trace(struct view_request *request, struct reply *reply, GError **error)
{
	const struct chart *chart = request->chart;
	const struct trace *trace = chart->trace;
	json_t *functions = json_array(), *names = json_array();
	json_t *warnings = json_array(), *tracks = json_array();
	for (uint32_t id = 0; id < trace_function_count(trace); id++)
		json_array_append_new(functions, text_json(trace_function(trace, id)->name));
	for (uint32_t id = 0; id < trace_name_count(trace); id++)
		json_array_append_new(names, text_json(trace_name(trace, id)));
	for (size_t i = 0; i < trace_warnings(trace)->len; i++)
		json_array_append_new(warnings, text_json(trace_warnings(trace)->pdata[i]));
	for (size_t i = 0; i < chart->tracks->len; i++)
		json_array_append_new(tracks, track_json(trace, chart->tracks->pdata[i]));
	*reply = reply_json(json_pack(
		"{so sI sI sI sI sb so so so so so so so}", "title",
		text_json(request->site->title), "start_ns", (json_int_t)chart->start_ns,
		"duration_ns", (json_int_t)chart->end_ns, "calls", (json_int_t)chart->call_count,
		"samples", (json_int_t)chart->sample_count, "has_perfetto",
		request->site->perfetto_dir != NULL, "notes", json_deep_copy(trace_notes(trace)),
		"warnings", warnings, "functions", functions, "names", names, "threads",
		threads_json(trace), "tracks", tracks, "activity", activity_json(chart)));
	return true;
}
