#include "sched/archive_notes.h"

#include "trace/json_fields.h"

enum {
	VERSION = 1
};

static json_int_t bounded(uint64_t number)
{
	return MIN(number, INT64_MAX);
}

static int by_value(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

char *archive_pids_of(const struct capture *capture)
{
	GString *text = g_string_new(NULL);
	g_autoptr(GList) tids = g_list_sort(g_hash_table_get_keys(capture->pids), by_value);
	for (const GList *tid = tids; tid; tid = tid->next)
		g_string_append_printf(
			text, "%d %d\n", GPOINTER_TO_INT(tid->data),
			GPOINTER_TO_INT(g_hash_table_lookup(capture->pids, tid->data)));
	return g_string_free(text, false);
}

json_t *archive_notes_of(const struct capture *capture)
{
	json_t *losses = json_array(), *gaps = json_array();
	for (size_t cpu = 0; cpu < capture->cpus->len; cpu++) {
		const GArray *list = g_array_index(capture->cpus, struct capture_cpu, cpu).losses;
		for (size_t i = 0; list && i < list->len; i++) {
			struct capture_loss loss = g_array_index(list, struct capture_loss, i);
			json_array_append_new(losses, json_pack("{si sI sI}", "cpu", (int)cpu,
								"time_ns", bounded(loss.time),
								"lost", bounded(loss.lost)));
		}
	}
	for (size_t i = 0; i < capture->gaps->len; i++) {
		struct event gap = g_array_index(capture->gaps, struct event, i);
		json_array_append_new(gaps,
				      json_pack("{si sI sI sI sb sb}", "cpu",
						gap.cpu == NO_CPU ? -1 : gap.cpu, "from_ns",
						bounded(gap.time_ns), "duration_ns",
						bounded(gap.duration_ns), "lost", bounded(gap.lost),
						"unrecorded", gap.id == GAP_UNRECORDED,
						"before_start", gap.flags & EVENT_INFERRED));
	}
	return json_pack("{si sI sI sI sb sb so so}", "version", VERSION, "start_ns",
			 bounded(capture->start), "end_ns", bounded(capture->end), "start_date_ns",
			 bounded(capture->start_date_ns), "keep_last", capture->from_whole,
			 "partial", capture->partial, "losses", losses, "gaps", gaps);
}

// What is negative becomes 0, or with `none`, that.
static uint64_t number_or(const json_t *value, uint64_t none)
{
	return json_integer_value(value) < 0 ? none : (uint64_t)json_integer_value(value);
}

bool archive_notes_apply(const json_t *notes, struct capture *capture, GError **error)
{
	json_int_t version = json_integer_value(json_object_get(notes, "version"));
	if (version > VERSION)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"rearview/recording.json is from a later release (layout %lld); decode it with that one",
			version);
	capture->start = field_count(notes, "start_ns");
	capture->end = field_count(notes, "end_ns");
	capture->start_date_ns = field_count(notes, "start_date_ns");
	capture->from_whole = json_is_true(json_object_get(notes, "keep_last"));
	capture->partial = json_is_true(json_object_get(notes, "partial"));
	size_t i;
	const json_t *item;
	json_array_foreach(json_object_get(notes, "losses"), i, item) {
		if (field_count(item, "cpu") < MOST_CPUS)
			capture_add_loss(capture, field_count(item, "cpu"),
					 (struct capture_loss){ field_count(item, "time_ns"),
								field_count(item, "lost") });
	}
	json_array_foreach(json_object_get(notes, "gaps"), i, item) {
		bool unrecorded = json_is_true(json_object_get(item, "unrecorded"));
		struct event gap = {
			.time_ns = field_count(item, "from_ns"),
			.thread = NO_THREAD,
			.id = unrecorded ? GAP_UNRECORDED : GAP_LOST_SCHED,
			.kind = EVENT_GAP,
			.flags = json_is_true(json_object_get(item, "before_start")) ?
					 EVENT_INFERRED :
					 0,
			.cpu = MIN(number_or(json_object_get(item, "cpu"), NO_CPU), NO_CPU),
			.lost = MIN(field_count(item, "lost"), UINT32_MAX),
			.duration_ns = field_count(item, "duration_ns"),
		};
		g_array_append_val(capture->gaps, gap);
	}
	return true;
}
