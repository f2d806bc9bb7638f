#include "cli/summary.h"

#include <string.h>

#include "base/units.h"
#include "cli/explanation.h"
#include "cli/ui.h"
#include "formats/output.h"
#include "record/hits.h"
#include "trace/json_fields.h"

enum {
	MOST_HITS_SHOWN = 5
};

// Snapshots end in order, and may overlap.
static uint64_t covered_ns(const json_t *notes)
{
	const json_t *snapshots = json_object_get(notes, "snapshots");
	uint64_t total = 0, counted_from = UINT64_MAX;
	for (size_t i = json_array_size(snapshots); i--;) {
		const json_t *snapshot = json_array_get(snapshots, i);
		uint64_t from = field_count(snapshot, "from_ns");
		uint64_t to = MIN(field_count(snapshot, "to_ns"), counted_from);
		total += to - MIN(from, to);
		counted_from = MIN(counted_from, from);
	}
	return snapshots ? total : field_count(notes, "duration_ns");
}

static void print_extent(const struct trace *trace, const char *path, uint64_t events)
{
	const json_t *notes = trace_notes(trace);
	g_autoptr(GString) line = g_string_new(NULL);
	g_string_printf(line, "Wrote %s: %s event%s", strcmp(path, "-") ? path : "the trace",
			count_text(events).text, plural(events));
	uint64_t covered = covered_ns(notes);
	size_t snapshots = json_array_size(json_object_get(notes, "snapshots"));
	if (covered)
		g_string_append_printf(line, ", covering %s", duration_text(covered).text);
	if (snapshots > 1)
		g_string_append_printf(line, " in %zu snapshots", snapshots);
	const char *ending = field_text(json_object_get(notes, "ending"), "text");
	if (*ending && snapshots == 1 && !json_array_size(json_object_get(notes, "hits")))
		g_string_append_printf(line, " until %s", ending);
	ui_line("%s.", line->str);
}

// Whether a call that was seen to begin fired its trigger, and was then left without returning.
static bool has_abandoned_hit(const json_t *watched, const json_t *hits)
{
	size_t i;
	json_t *hit;
	json_array_foreach(hits, i, hit)
		if (strcmp(field_text(hit, "trigger"), field_text(watched, "trigger")) == 0 &&
		    strcmp(field_text(hit, "kind"), "slow") == 0 &&
		    json_is_true(json_object_get(hit, "at_least")) &&
		    json_array_size(json_object_get(hit, "args")))
			return true;
	return false;
}

static void print_watched(const json_t *watched, const json_t *hits)
{
	uint64_t calls = field_count(watched, "calls"), timed = field_count(watched, "timed");
	const char *name = field_text(watched, "name");
	if (!timed) {
		ui_line("Watched %s: seen %s time%s.", name, count_text(calls).text, plural(calls));
		return;
	}
	g_autoptr(GString) count = g_string_new(NULL);
	g_string_printf(count, "%s time%s", count_text(calls).text, plural(calls));
	// One call is often in progress at the end.
	if (calls > timed + !has_abandoned_hit(watched, hits))
		g_string_append_printf(count, ", %s of them timed", count_text(timed).text);
	ui_line("Watched %s: %s; p50 %s, p99 %s, p99.9 %s, max %s.", name, count->str,
		duration_text(field_count(watched, "p50_ns")).text,
		duration_text(field_count(watched, "p99_ns")).text,
		duration_text(field_count(watched, "p999_ns")).text,
		duration_text(field_count(watched, "max_ns")).text);
}

static int compare_durations(const void *left, const void *right)
{
	uint64_t a = field_count(*(json_t *const *)left, "duration_ns");
	uint64_t b = field_count(*(json_t *const *)right, "duration_ns");
	return (a < b) - (a > b);
}

static void warn_of_short_ring(const json_t *hit)
{
	const char *options = field_text(hit, "options_needed");
	g_autofree char *size_alone = g_strdup_printf(
		"--snapshot-size %s", size_text(field_count(hit, "ring_bytes_needed")).text);
	ui_warn("the ring was too short: the busiest thread's history begins %s after the start of the hit; %s would hold it all",
		duration_text(field_count(hit, "missed_ns")).text, *options ? options : size_alone);
}

static void print_hits(const json_t *hits)
{
	g_autoptr(GPtrArray) sorted = g_ptr_array_new();
	const json_t *neediest = NULL;
	size_t i;
	json_t *hit;
	json_array_foreach(hits, i, hit) {
		g_ptr_array_add(sorted, hit);
		if (field_count(hit, "ring_bytes_needed") >
		    field_count(neediest, "ring_bytes_needed"))
			neediest = hit;
	}
	g_ptr_array_sort(sorted, compare_durations);
	for (i = 0; i < MIN(sorted->len, MOST_HITS_SHOWN); i++) {
		g_autofree char *text = hit_describe(sorted->pdata[i]);
		ui_line("Hit at %s: %s.",
			duration_text(field_count(sorted->pdata[i], "time_ns")).text, text);
	}
	if (i < sorted->len)
		ui_line("The trace marks %s more.", count_text(sorted->len - i).text);
	if (neediest)
		warn_of_short_ring(neediest);
}

void summary_print(const struct trace *trace, const char *path, uint64_t events, bool readable)
{
	const json_t *notes = trace_notes(trace);
	print_extent(trace, path, events);
	size_t i;
	json_t *item;
	json_array_foreach(json_object_get(notes, "summary"), i, item)
		if (json_is_string(item))
			ui_line("%s", json_string_value(item));
	json_array_foreach(json_object_get(notes, "watched"), i, item)
		print_watched(item, json_object_get(notes, "hits"));
	uint64_t lost =
		field_count(json_array_get(json_object_get(notes, "watched"), 0), "lost_events");
	if (lost)
		ui_warn("%s trigger event%s came too fast and %s lost, so a hit may have been missed",
			count_text(lost).text, plural(lost), lost == 1 ? "was" : "were");
	print_hits(json_object_get(notes, "hits"));
	if (!readable)
		return;
	explain_after_trigger(trace, path);
	g_autofree char *quoted = g_shell_quote(path);
	g_autofree char *file =
		strcmp(path, DEFAULT_TRACE) == 0 ? g_strdup("") : g_strconcat(" ", quoted, NULL);
	ui_line("Next: rearview view%s, rearview report%s or rearview explain%s%s.", file, file,
		file,
		events / 2 > MOST_CALLS_FOR_PERFETTO ?
			". It is too large for Perfetto, unless thinned by rearview export --min-duration" :
			"; or open it in ui.perfetto.dev");
}
