#include "cli/result.h"

#include <string.h>

#include "cli/reading.h"
#include "cli/serve.h"
#include "cli/standard_output.h"
#include "cli/summary.h"
#include "cli/ui.h"

const struct result_options result_defaults = { .output = DEFAULT_TRACE,
						.serve_port = SERVE_DEFAULT_PORT };

#define FIELD(name) offsetof(struct result_options, name)

const struct option_group result_options = {
	"The trace",
	(const struct option_spec[]){
		{ "output", 'o', OPTION_TEXT, FIELD(output), "FILE",
		  .help = "Where to write it (trace.fxt). The suffix picks the format; - is stdout" },
		{ "filter", 0, OPTION_TEXT, FIELD(filter), "'(START STOP)'",
		  .help = "Keep only what lies between a call of START and the next call of STOP" },
		{ "serve", 0, OPTION_FLAG, FIELD(serve),
		  .help = "Open it in the viewer afterwards" },
		{ "serve-port", 0, OPTION_NUMBER, FIELD(serve_port), "N", .most = UINT16_MAX,
		  .help = "The same, on this port; 0 picks any" },
		{ "z-print-events", 0, OPTION_FLAG, FIELD(print_events),
		  .help = "Print each decoded event on stderr" },
		{ 0 },
	},
};

static void print_event(const struct trace *trace, const struct event *event)
{
	static const char *const kinds[] = {
		[EVENT_BEGIN] = "begin",     [EVENT_END] = "end",
		[EVENT_SAMPLE] = "sample",   [EVENT_SWITCH] = "switch",
		[EVENT_WAKEUP] = "wakeup",   [EVENT_MIGRATION] = "migration",
		[EVENT_INSTANT] = "instant", [EVENT_COUNTER] = "counter",
		[EVENT_GAP] = "gap",
	};
	const char *name = "";
	if (event->kind == EVENT_BEGIN || event->kind == EVENT_END)
		name = trace_function(trace, event->id)->name;
	else if (event->kind == EVENT_SAMPLE && event->id != NO_STACK)
		name = trace_function(trace, trace_stack(trace, event->id)->function)->name;
	else if (event->kind == EVENT_INSTANT || event->kind == EVENT_COUNTER)
		name = trace_name(trace, event->id);
	g_autofree char *shown = text_printable(name);
	fprintf(stderr, "%12lu %7d %s %s\n", event->time_ns,
		event->thread == NO_THREAD ? 0 : trace_thread(trace, event->thread)->tid,
		kinds[event->kind], shown);
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct result *result = (struct result *)sink;
	for (size_t i = 0; i < count && result->options->print_events; i++)
		print_event(result->trace, &events[i]);
	// Only now, because a writer may start threads, and a recording must fork before any.
	if (!result->next)
		result->next = output_start(result->output, result->trace);
	result->events += count;
	if (result->counts_progress)
		ui_progress("Decoding events:", result->events, 0);
	return result->next->consume(result->next, events, count, error);
}

static struct result *result_of(struct tape_deck *deck)
{
	return (struct result *)((char *)deck - offsetof(struct result, deck));
}

static bool lend_tape(struct tape_deck *deck, uint32_t thread, struct tape *tape)
{
	struct result *result = result_of(deck);
	struct tape_deck *next = output_deck(result->output);
	return next && next->lend(next, thread, tape);
}

static bool take_tape_back(struct tape_deck *deck, uint32_t thread, const struct tape *tape,
			   size_t events, GError **error)
{
	struct result *result = result_of(deck);
	struct tape_deck *next = output_deck(result->output);
	result->events += events;
	return next->take_back(next, thread, tape, events, error);
}

struct tape_deck *result_deck(struct result *result)
{
	return output_type(result->output)->deck && !result->options->print_events ? &result->deck :
										     NULL;
}

static bool wants_serve(const struct result_options *options)
{
	return options->serve || options->serve_port != SERVE_DEFAULT_PORT;
}

// Whether `report` and `view` can read what is written.
static bool can_be_read(const struct result *result)
{
	const char *path = result->options->output;
	bool is_file = !stdout_is_named(path) && (g_file_test(path, G_FILE_TEST_IS_REGULAR) ||
						  !g_file_test(path, G_FILE_TEST_EXISTS));
	return is_file && strcmp(output_type(result->output)->name, "fxt") == 0;
}

struct result *result_open(const struct result_options *options, GError **error)
{
	g_autoptr(result_t) result = g_new(struct result, 1);
	*result = (struct result){ { consume },
				   { lend_tape, take_tape_back },
				   trace_new(),
				   options,
				   .output = output_open(options->output, NULL, error) };
	if (!result->output)
		return NULL;
	if (wants_serve(options) && !can_be_read(result)) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "--serve needs the trace in an FXT file, such as -o trace.fxt");
		return NULL;
	}
	return g_steal_pointer(&result);
}

void result_free(struct result *result)
{
	if (!result)
		return;
	output_free(result->output);
	trace_free(result->trace);
	g_free(result);
}

bool result_finish(struct result *result, GError **error)
{
	if (!result->next)
		result->next = output_start(result->output, result->trace);
	bool finished = output_finish(result->output, error);
	ui_progress_end();
	ui_trace_warnings(result->trace);
	if (finished)
		summary_print(result->trace, result->options->output, result->events,
			      can_be_read(result));
	return finished;
}

bool result_serve(const struct result *result, GError **error)
{
	const struct result_options *options = result->options;
	return !wants_serve(options) ||
	       serve_trace(options->output, (int)options->serve_port, error);
}
