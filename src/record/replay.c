#include "record/replay.h"

#include <string.h>

#include "base/clock.h"
#include "record/source_types.h"
#include "trace/json_fields.h"

#define LATEST_NS (INT64_MAX / 4)

// The snapshots of a manifest, and a sink that marks the time between them. The marks must take
// their place among the scheduler's events.
struct timeline {
	struct sink sink;
	struct sink *next;
	GArray *snapshots;
	GArray *numbers; // Of each snapshot's folder.
	GArray *gaps; // Of struct event, the latest first.
	uint64_t origin_ns, end_ns;
};

static void snapshot_clear(void *snapshot)
{
	g_free((char *)((struct snapshot *)snapshot)->directory);
}

static void timeline_clear(struct timeline *timeline)
{
	g_array_unref(timeline->snapshots);
	g_array_unref(timeline->numbers);
	g_array_unref(timeline->gaps);
}

typedef struct timeline timeline_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(timeline_t, timeline_clear)

static bool pass_gaps(struct timeline *timeline, uint64_t until_ns, GError **error)
{
	for (GArray *gaps = timeline->gaps; gaps->len; g_array_set_size(gaps, gaps->len - 1)) {
		const struct event *gap = &g_array_index(gaps, struct event, gaps->len - 1);
		if (gap->time_ns >= until_ns)
			break;
		if (!timeline->next->consume(timeline->next, gap, 1, error))
			return false;
	}
	return true;
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct timeline *timeline = (struct timeline *)sink;
	size_t passed = 0;
	for (size_t i = 0; i < count && timeline->gaps->len; i++) {
		const struct event *event = &events[i];
		bool ordered = event->kind == EVENT_SWITCH || event->kind == EVENT_WAKEUP ||
			       event->kind == EVENT_MIGRATION ||
			       (event->kind == EVENT_GAP && event->id == GAP_LOST_SCHED);
		if (!ordered || event->time_ns <= g_array_index(timeline->gaps, struct event,
								timeline->gaps->len - 1)
							  .time_ns)
			continue;
		if (!timeline->next->consume(timeline->next, events + passed, i - passed, error) ||
		    !pass_gaps(timeline, event->time_ns, error))
			return false;
		passed = i;
	}
	return timeline->next->consume(timeline->next, events + passed, count - passed, error);
}

static bool damaged(const char *part, GError **error)
{
	return fail_with(error, ERROR_DAMAGED,
			 "the manifest of the recording is damaged, in `%s`; record again", part);
}

static bool read_snapshots(struct timeline *timeline, const struct replay *replay, GError **error)
{
	size_t i;
	json_t *entry;
	json_array_foreach(json_object_get(replay->manifest, "snapshots"), i, entry) {
		uint32_t number = field_count(entry, "number");
		struct snapshot snapshot = { workdir_snapshot_path(replay->workdir, number),
					     .from_ns = field_count(entry, "from_ns"),
					     .to_ns = field_count(entry, "to_ns") };
		snapshot.from_ns = MAX(snapshot.from_ns, replay->stream_origin_ns);
		g_array_append_val(timeline->snapshots, snapshot);
		g_array_append_val(timeline->numbers, number);
		if (snapshot.from_ns > snapshot.to_ns || snapshot.to_ns > LATEST_NS)
			return damaged("snapshots", error);
		if (!g_file_test(snapshot.directory, G_FILE_TEST_IS_DIR))
			return fail_with(error, ERROR_DAMAGED,
					 "%s is missing; copy the whole working directory",
					 snapshot.directory);
		timeline->origin_ns = MIN(timeline->origin_ns, snapshot.from_ns);
		timeline->end_ns = MAX(timeline->end_ns, snapshot.to_ns);
	}
	if (!timeline->snapshots->len)
		return damaged("snapshots", error);
	// A slow call may have begun before the rings do.
	json_array_foreach(json_object_get(replay->manifest, "hits"), i, entry) {
		uint64_t start = field_count(entry, "time_ns"),
			 length = field_count(entry, "duration_ns");
		if (!start || start > LATEST_NS || length > LATEST_NS)
			return damaged("hits", error);
		timeline->origin_ns = MIN(timeline->origin_ns, start);
		timeline->end_ns = MAX(timeline->end_ns, start);
	}
	if (replay->stream_origin_ns)
		timeline->origin_ns = replay->stream_origin_ns;
	return true;
}

// A later snapshot may reach further back than an earlier one, so this works from the end.
static void find_gaps(struct timeline *timeline)
{
	const struct snapshot *snapshots = (struct snapshot *)timeline->snapshots->data;
	uint64_t covered_from = UINT64_MAX;
	for (size_t i = timeline->snapshots->len - 1; i; i--) {
		covered_from = MIN(covered_from, snapshots[i].from_ns);
		uint64_t end = snapshots[i - 1].to_ns;
		struct event gap = { end - timeline->origin_ns,
				     NO_THREAD,
				     GAP_UNRECORDED,
				     EVENT_GAP,
				     .cpu = NO_CPU,
				     .duration_ns = covered_from - end };
		if (end < covered_from)
			g_array_append_val(timeline->gaps, gap);
	}
}

static void emit_hit(struct emitter *out, const json_t *hit)
{
	static const char *const names[WATCH_ARGS] = { "arg1", "arg2", "arg3",
						       "arg4", "arg5", "arg6" };
	struct event_arg args[WATCH_ARGS + 3] = { { "kind", .text = field_text(hit, "kind") } };
	uint32_t count = 1;
	if (field_count(hit, "duration_ns"))
		args[count++] = (struct event_arg){ "duration_ns", NULL,
						    (int64_t)field_count(hit, "duration_ns") };
	if (json_is_true(json_object_get(hit, "at_least")))
		args[count++] = (struct event_arg){ "at_least", NULL, true };
	const json_t *values = json_object_get(hit, "args");
	for (size_t i = 0; i < MIN(json_array_size(values), WATCH_ARGS); i++)
		args[count++] = (struct event_arg){ names[i], NULL,
						    json_integer_value(json_array_get(values, i)) };
	g_autofree char *name = g_strconcat("trigger: ", field_text(hit, "trigger"), NULL);
	int32_t pid = field_count(hit, "pid"), tid = field_count(hit, "tid");
	emit(out, (struct event){ field_count(hit, "time_ns"),
				  tid ? trace_add_thread(out->trace, pid, tid, NULL) : NO_THREAD,
				  trace_add_name(out->trace, name), EVENT_INSTANT, .cpu = NO_CPU,
				  .arg_count = count, .args = args });
}

static int compare_hits(const void *left, const void *right)
{
	uint64_t a = field_count(*(json_t *const *)left, "time_ns");
	uint64_t b = field_count(*(json_t *const *)right, "time_ns");
	return (a > b) - (a < b);
}

// The `hits` note: in time order, with the trace's times and its numbers of snapshots.
static json_t *trace_hits(const struct timeline *timeline, const json_t *manifest)
{
	g_autoptr(GPtrArray) sorted = g_ptr_array_new();
	size_t i;
	json_t *saved;
	json_array_foreach(json_object_get(manifest, "hits"), i, saved) {
		json_t *hit = json_deep_copy(saved);
		uint64_t start = MAX(field_count(saved, "time_ns"), timeline->origin_ns);
		json_object_set_new(hit, "time_ns", json_integer(start - timeline->origin_ns));
		size_t index = 0;
		while (index + 1 < timeline->numbers->len &&
		       g_array_index(timeline->numbers, uint32_t, index) !=
			       field_count(saved, "snapshot"))
			index++;
		json_object_set_new(hit, "snapshot", json_integer(index + 1));
		g_ptr_array_add(sorted, hit);
	}
	g_ptr_array_sort(sorted, compare_hits);
	json_t *hits = json_array();
	for (i = 0; i < sorted->len; i++)
		json_array_append_new(hits, sorted->pdata[i]);
	return hits;
}

static json_t *date_json(const json_t *manifest, uint64_t origin_ns)
{
	int64_t elapsed_us = (int64_t)(origin_ns - field_count(manifest, "clock_ns")) / 1000;
	uint64_t unix_us = field_count(manifest, "unix_us") + elapsed_us;
	g_autoptr(GDateTime) second = g_date_time_new_from_unix_utc(unix_us / G_USEC_PER_SEC);
	g_autofree char *text = second ? g_date_time_format(second, "%Y-%m-%dT%H:%M:%S") : NULL;
	return text ? json_sprintf("%s.%06luZ", text, unix_us % G_USEC_PER_SEC) : NULL;
}

static void set_notes(json_t *notes, const struct timeline *timeline, const json_t *manifest)
{
	static const char *const copied[] = { "source", "command", "ending", "watched" };
	for (size_t i = 0; i < G_N_ELEMENTS(copied); i++)
		json_object_set_new(notes, copied[i],
				    json_deep_copy(json_object_get(manifest, copied[i])));
	json_object_set_new(notes, "date", date_json(manifest, timeline->origin_ns));
	json_object_set_new(notes, "duration_ns",
			    json_integer(timeline->end_ns - timeline->origin_ns));
	json_t *ranges = json_array();
	uint64_t taken_ns = 0;
	for (size_t i = 0; i < timeline->snapshots->len; i++) {
		struct snapshot snapshot = g_array_index(timeline->snapshots, struct snapshot, i);
		// A moment belongs to the first snapshot that holds it.
		snapshot.from_ns = CLAMP(taken_ns, snapshot.from_ns, snapshot.to_ns);
		taken_ns = snapshot.to_ns;
		json_array_append_new(
			ranges,
			json_pack("{sI sI}", "from_ns",
				  (json_int_t)(snapshot.from_ns - timeline->origin_ns), "to_ns",
				  (json_int_t)(snapshot.to_ns - timeline->origin_ns)));
	}
	json_object_set_new(notes, "snapshots", ranges);
	json_object_set_new(notes, "hits", trace_hits(timeline, manifest));
	if (!json_object_get(notes, "states"))
		json_object_set_new(notes, "states", json_string("none"));
}

static bool decode_source(const char *name, const struct decode_job *job, GError **error)
{
	const struct source_type *type = source_type_named(name ? name : "", error);
	g_autoptr(GError) problem = NULL;
	if (!type)
		return false;
	bool decoded = type->decode(job, &problem);
	// The sink's failure is the cause of any other.
	if (!emitter_flush(job->out, error))
		return false;
	if (!decoded && strcmp(type->name, "states") == 0)
		trace_warn(job->out->trace, "thread states are incomplete: %s", problem->message);
	else if (!decoded)
		g_propagate_error(error, g_steal_pointer(&problem));
	return decoded || problem;
}

bool replay_stream(const struct replay *replay, struct conduit *stream, struct trace *trace,
		   struct sink *sink, struct tape_deck *deck, GError **error)
{
	g_autoptr(emitter_t) out = emitter_new(trace, sink);
	out->deck = deck;
	g_autofree char *folder = workdir_snapshot_path(replay->workdir, 1);
	struct snapshot all = { folder, replay->stream_origin_ns, .to_ns = UINT64_MAX };
	struct decode_job job = {
		replay->workdir->data, &all,	      1,  stream, replay->stream_origin_ns,
		replay->search,	       replay->extra, out
	};
	return decode_source("calls", &job, error);
}

bool replay_run(const struct replay *replay, struct trace *trace, struct sink *sink, GError **error)
{
	g_auto(timeline_t) timeline = {
		{ consume },
		sink,
		g_array_new(false, false, sizeof(struct snapshot)),
		g_array_new(false, false, sizeof(uint32_t)),
		g_array_new(false, false, sizeof(struct event)),
		.origin_ns = UINT64_MAX,
	};
	g_array_set_clear_func(timeline.snapshots, snapshot_clear);
	const json_t *sources = json_object_get(replay->manifest, "sources");
	if (!json_array_size(sources))
		return damaged("sources", error);
	if (!read_snapshots(&timeline, replay, error))
		return false;
	find_gaps(&timeline);

	g_autoptr(json_t) extra = json_object();
	json_object_update(extra, json_object_get(replay->manifest, "options"));
	json_object_update(extra, (json_t *)replay->extra);
	g_autoptr(emitter_t) out = emitter_new(trace, &timeline.sink);
	struct decode_job job = { replay->workdir->data,
				  (struct snapshot *)timeline.snapshots->data,
				  timeline.snapshots->len,
				  NULL,
				  timeline.origin_ns,
				  replay->search,
				  extra,
				  out };
	for (size_t i = replay->stream_origin_ns ? 1 : 0; i < json_array_size(sources); i++)
		if (!decode_source(json_string_value(json_array_get(sources, i)), &job, error))
			return false;
	set_notes(trace_notes(trace), &timeline, replay->manifest);
	size_t i;
	json_t *hit;
	json_array_foreach(json_object_get(trace_notes(trace), "hits"), i, hit)
		emit_hit(out, hit);
	return emitter_flush(out, error) && pass_gaps(&timeline, UINT64_MAX, error);
}
