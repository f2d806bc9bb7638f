#include "cli/reading.h"

#include "base/units.h"
#include "cli/ui.h"
#include "trace/json_fields.h"

const struct option_group range_options = {
	"Part of the trace",
	(const struct option_spec[]){
		{ "from", .type = OPTION_DURATION, .offset = offsetof(struct range_choice, from_ns),
		  .value = "TIME", .help = "Start this long after the trace does" },
		{ "to", .type = OPTION_DURATION, .offset = offsetof(struct range_choice, to_ns),
		  .value = "TIME", .help = "Stop this long after the trace starts" },
		{ "thread", .type = OPTION_LIST, .offset = offsetof(struct range_choice, threads),
		  .value = "THREAD",
		  .help = "Only these threads: ids, names or globs, with commas; may repeat" },
		{ "snapshot", .type = OPTION_NUMBER,
		  .offset = offsetof(struct range_choice, snapshot), .value = "N", .least = 1,
		  .help = "Only the Nth snapshot, counted from 1" },
		{ 0 } }
};

static void show_progress(struct progress *progress, uint64_t done, uint64_t total)
{
	ui_progress(((struct progress_bar *)progress)->label, done, total);
}

struct progress_bar progress_bar(const char *label)
{
	return (struct progress_bar){ { show_progress }, label };
}

const char *reading_path(const char *path, GError **error)
{
	if (path || g_file_test(DEFAULT_TRACE, G_FILE_TEST_EXISTS))
		return path ?: DEFAULT_TRACE;
	g_set_error(error, REARVIEW_ERROR, ERROR_GONE,
		    "there is no " DEFAULT_TRACE
		    " here; name a trace, or record one with `rearview run PROGRAM`");
	return NULL;
}

struct reading *reading_open(const char *path, const struct range_choice *choice, bool repeat,
			     GError **error)
{
	path = reading_path(path, error);
	if (!path)
		return NULL;
	g_autoptr(reading_t) reading = g_new0(struct reading, 1);
	reading->bar = progress_bar("Reading");
	reading->trace = trace_new();
	bool look_ahead = range_choice_needs_tables(choice);
	struct input_options options = { .repeat = repeat || look_ahead,
					 .progress = &reading->bar.progress };
	reading->input = input_open(path, &options, error);
	if (!reading->input || (look_ahead && !reading_run(reading, NULL, error)) ||
	    !range_choice_resolve(choice, reading->trace, &reading->range, error))
		return NULL;
	return g_steal_pointer(&reading);
}

void reading_free(struct reading *reading)
{
	if (!reading)
		return;
	input_free(reading->input);
	trace_free(reading->trace);
	g_free((void *)reading->range.threads);
	g_free(reading);
}

bool reading_run(struct reading *reading, struct sink *sink, GError **error)
{
	bool done = input_read(reading->input, reading->trace, sink, error);
	ui_progress_end();
	return done;
}

void reading_warn(const struct reading *reading)
{
	ui_trace_warnings(reading->trace);
	uint64_t end_ns = field_count(trace_notes(reading->trace), "duration_ns");
	if (end_ns && reading->range.from_ns >= end_ns)
		ui_warn("--from is %s, but the trace ends at %s",
			duration_text(reading->range.from_ns).text, duration_text(end_ns).text);
}
