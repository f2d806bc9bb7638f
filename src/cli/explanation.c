#include "cli/explanation.h"

#include "cli/ui.h"
#include "trace/json_fields.h"

struct reading_feed {
	struct event_feed feed;
	struct reading *reading;
};

static bool read_all(struct event_feed *feed, const struct range *range, struct sink *sink,
		     GError **error)
{
	return reading_run(((struct reading_feed *)feed)->reading, sink, error);
}

json_t *explain_reading(struct reading *reading, const struct explain_options *options,
			GError **error)
{
	struct reading_feed feed = { { read_all }, reading };
	struct explain_options in_range = *options;
	in_range.range = reading->range;
	return explain(reading->trace, &feed.feed, &in_range, error);
}

static bool has_slow_hit(const struct trace *trace)
{
	static const char *const kinds[] = { "slow", "stuck", "interval", NULL };
	size_t i;
	json_t *hit;
	json_array_foreach(json_object_get(trace_notes(trace), "hits"), i, hit) {
		if (field_count(hit, "duration_ns") &&
		    g_strv_contains(kinds, field_text(hit, "kind")))
			return true;
	}
	return false;
}

void explain_after_trigger(const struct trace *trace, const char *path)
{
	if (ui_is_quiet() || !has_slow_hit(trace))
		return;
	g_autoptr(GError) error = NULL;
	g_autoptr(reading_t) reading = reading_open(path, &RANGE_CHOICE_ALL, true, &error);
	g_autoptr(json_t) explanation =
		reading ? explain_reading(reading, &(struct explain_options){ 0 }, &error) : NULL;
	if (!explanation) {
		ui_warn("the trace is written, but cannot be explained: %s", error->message);
		return;
	}
	g_autofree char *text = explanation_text(explanation);
	ui_line("\n%s", text);
}
