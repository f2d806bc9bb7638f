#include "analysis/range_choice.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/units.h"
#include "trace/json_fields.h"

enum {
	MOST_LISTED = 12
};

static bool refuse_thread(const struct trace *trace, const char *wanted, GError **error)
{
	uint32_t count = trace_thread_count(trace);
	g_autoptr(GString) list = g_string_new(count ? NULL : "none");
	for (uint32_t id = 0; id < MIN(count, MOST_LISTED); id++) {
		const struct trace_thread *thread = trace_thread(trace, id);
		g_string_append_printf(list, "%s%d \"%s\"", id ? ", " : "", thread->tid,
				       thread->name);
	}
	if (count > MOST_LISTED)
		g_string_append_printf(list, " and %u more", count - MOST_LISTED);
	return fail_with(error, ERROR_FAILED, "the trace has no thread '%s'; it has %s", wanted,
			 list->str);
}

static bool flag_threads(const struct trace *trace, const char *wanted, bool *flags)
{
	int64_t tid;
	bool is_id = g_ascii_string_to_signed(wanted, 10, INT32_MIN, INT32_MAX, &tid, NULL);
	bool found = false;
	for (uint32_t id = 0; id < trace_thread_count(trace); id++) {
		const struct trace_thread *thread = trace_thread(trace, id);
		if ((is_id && thread->tid == tid) || g_str_equal(wanted, thread->name) ||
		    fnmatch(wanted, thread->name, 0) == 0)
			found = flags[id] = true;
	}
	return found;
}

static bool choose_threads(char **lists, const struct trace *trace, struct range *range,
			   GError **error)
{
	g_autofree bool *flags = g_new0(bool, trace_thread_count(trace) + 1);
	for (; *lists; lists++) {
		if (flag_threads(trace, *lists, flags))
			continue; // A name may hold a comma.
		g_auto(GStrv) items = g_strsplit(*lists, ",", -1);
		if (!*items)
			return refuse_thread(trace, "", error);
		for (char **item = items; *item; item++) {
			if (!flag_threads(trace, g_strstrip(*item), flags))
				return refuse_thread(trace, *item, error);
		}
	}
	range->threads = g_steal_pointer(&flags);
	range->thread_count = trace_thread_count(trace);
	return true;
}

// A quiet thread's history reaches back over earlier snapshots, whose moments those are. A hit is
// kept from its start, however early that is.
static uint64_t snapshot_start(const json_t *notes, size_t number)
{
	const json_t *snapshots = json_object_get(notes, "snapshots");
	const json_t *snapshot = json_array_get(snapshots, number - 1);
	uint64_t start_ns = field_count(snapshot, "from_ns");
	if (number > 1)
		start_ns = MAX(start_ns,
			       field_count(json_array_get(snapshots, number - 2), "to_ns") + 1);
	size_t i;
	json_t *hit;
	json_array_foreach(json_object_get(notes, "hits"), i, hit)
		if (field_count(hit, "snapshot") == number)
			start_ns = MIN(start_ns, field_count(hit, "time_ns"));
	return MIN(start_ns, field_count(snapshot, "to_ns"));
}

static bool choose_snapshot(int64_t number, const struct trace *trace, struct range *range,
			    GError **error)
{
	const json_t *snapshots = json_object_get(trace_notes(trace), "snapshots");
	const json_t *snapshot = json_array_get(snapshots, number - 1);
	size_t count = MAX(json_array_size(snapshots), 1);
	if ((size_t)number > count)
		return fail_with(error, ERROR_FAILED,
				 "the trace has no snapshot %" PRId64
				 "; it has %zu, counted from 1",
				 number, count);
	if (!snapshot)
		return true;
	uint64_t from_ns = snapshot_start(trace_notes(trace), number);
	uint64_t to_ns = field_count(snapshot, "to_ns");
	if (count > 1 && field_count(snapshot, "from_ns") == to_ns)
		return fail_with(error, ERROR_FAILED,
				 "snapshot %" PRId64
				 " is empty, or lies outside this part of a trace",
				 number);
	if (range->from_ns > to_ns || range->to_ns < from_ns)
		return fail_with(
			error, ERROR_FAILED,
			"snapshot %" PRId64
			" runs from %s to %s, outside --from and --to, which count from the start of the trace",
			number, duration_text(from_ns).text, duration_text(to_ns).text);
	range->snapshot = (uint32_t)number;
	range->from_ns = MAX(range->from_ns, from_ns);
	// What happened at the snapshot's last moment, such as its trigger, belongs to it.
	range->to_ns = MIN(range->to_ns, to_ns + 1);
	return true;
}

bool range_choice_resolve(const struct range_choice *choice, const struct trace *trace,
			  struct range *range, GError **error)
{
	*range = (struct range){ .from_ns = choice->from_ns, .to_ns = choice->to_ns };
	if (choice->from_ns >= choice->to_ns)
		return fail_with(error, ERROR_USAGE, "--from (%s) must come before --to (%s)",
				 duration_text(choice->from_ns).text,
				 duration_text(choice->to_ns).text);
	return (!choice->snapshot || choose_snapshot(choice->snapshot, trace, range, error)) &&
	       (!choice->threads || choose_threads(choice->threads, trace, range, error));
}
