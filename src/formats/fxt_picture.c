#include "formats/fxt_picture.h"

#include <string.h>

#include "formats/fxt_sched_picture.h"
#include "trace/gap.h"
#include "trace/sample_spans.h"

enum {
	MOST_NAME_BYTES = 256,
	MOST_TEXT_BYTES = 1776,
};

// An event has a header, a time, two ids, a category and a name; an argument, a header and two
// texts.
_Static_assert(4 * FXT_WORD + MOST_NAME_BYTES + MOST_TEXT_BYTES +
			       FXT_MOST_ARGS * (FXT_WORD + MOST_NAME_BYTES + MOST_TEXT_BYTES) <=
		       FXT_MOST_WORDS * FXT_WORD,
	       "the largest event must fit a record");

struct fxt_picture {
	struct fxt_encoder *encoder;
	struct sample_spans *samples;
	struct sched_picture *sched;
	bool own_thread_named;
	uint64_t gap_count;
};

static void put_sample_edge(void *context, const struct event *edge)
{
	struct fxt_encoder *encoder = context;
	uint64_t name = edge->id == OFF_CPU_FRAME ? FXT_NAME_OFF_CPU :
						    fxt_function_bits(encoder, edge->id) >> 48;
	uint64_t thread = fxt_thread_bits(encoder, edge->thread);
	fxt_put(encoder, fxt_event_header(edge->kind == EVENT_BEGIN ? FXT_BEGIN : FXT_END, 2) |
				 thread | (uint64_t)FXT_NAME_SAMPLED << 32 | name << 48);
	fxt_put(encoder, edge->time_ns);
}

struct fxt_picture *fxt_picture_new(struct fxt_encoder *encoder)
{
	struct fxt_picture *picture = g_new0(struct fxt_picture, 1);
	picture->encoder = encoder;
	picture->samples = sample_spans_new(encoder->trace, put_sample_edge, encoder);
	picture->sched = sched_picture_new(encoder);
	return picture;
}

void fxt_picture_free(struct fxt_picture *picture)
{
	if (!picture)
		return;
	sample_spans_free(picture->samples);
	sched_picture_free(picture->sched);
	g_free(picture);
}

// Everything up to the arguments.
static size_t open_event(struct fxt_picture *picture, enum fxt_event_type type, uint32_t thread,
			 uint64_t time_ns, const char *category, const char *name)
{
	struct fxt_encoder *encoder = picture->encoder;
	if (thread == NO_THREAD && !picture->own_thread_named) {
		fxt_name_own_thread(encoder, FXT_OWN_PID, "events");
		picture->own_thread_named = true;
	}
	uint64_t bits = thread == NO_THREAD ? 0 : fxt_thread_bits(encoder, thread);
	size_t start = fxt_open(encoder, fxt_event_header(type, 0) | bits);
	fxt_put(encoder, time_ns);
	if (thread == NO_THREAD) {
		fxt_put(encoder, FXT_OWN_PID);
		fxt_put(encoder, FXT_OWN_PID);
	}
	bits = fxt_put_text(encoder, category, MOST_NAME_BYTES) << 32;
	bits |= fxt_put_text(encoder, name, MOST_TEXT_BYTES) << 48;
	encoder->words[start] |= bits;
	return start;
}

// `text` is for a string, and `value` for the types that take a word.
static void put_arg(struct fxt_encoder *encoder, size_t event, enum fxt_arg_type type,
		    const char *name, const char *text, uint64_t value)
{
	if (fxt_bits(encoder->words[event], 20, 4) == FXT_MOST_ARGS)
		return;
	encoder->words[event] += 1 << 20;
	size_t start = fxt_open(encoder, type);
	uint64_t bits = fxt_put_text(encoder, name, MOST_NAME_BYTES) << 16;
	if (type == FXT_ARG_STRING)
		bits |= fxt_put_text(encoder, text, MOST_TEXT_BYTES) << 32;
	else
		fxt_put(encoder, value);
	encoder->words[start] |= bits;
	fxt_close(encoder, start);
}

static void put_number(struct fxt_encoder *encoder, size_t event, const char *name, int64_t value)
{
	put_arg(encoder, event, FXT_ARG_INT64, name, NULL, value);
}

static void add_instant(struct fxt_picture *picture, const struct event *event)
{
	struct fxt_encoder *encoder = picture->encoder;
	size_t start = open_event(picture, FXT_INSTANT, event->thread, event->time_ns, "event",
				  trace_name(encoder->trace, event->id));
	for (size_t i = 0; i < event->arg_count; i++) {
		const struct event_arg *arg = &event->args[i];
		put_arg(encoder, start, arg->text ? FXT_ARG_STRING : FXT_ARG_INT64, arg->name,
			arg->text, arg->number);
	}
	if (event->cpu != NO_CPU && event->thread == NO_THREAD)
		put_number(encoder, start, "on_cpu", event->cpu);
	fxt_close(encoder, start);
}

// Perfetto names the track NAME:ARGUMENT:ID, and keeps it with the process.
static void add_counter(struct fxt_picture *picture, const struct event *event)
{
	struct fxt_encoder *encoder = picture->encoder;
	size_t start = open_event(picture, FXT_COUNTER, event->thread, event->time_ns, "counter",
				  trace_name(encoder->trace, event->id));
	const char *owner = "value";
	uint32_t id = 0;
	if (event->thread != NO_THREAD) {
		owner = "thread";
		id = trace_thread(encoder->trace, event->thread)->tid;
	} else if (event->cpu != NO_CPU) {
		owner = "cpu";
		id = event->cpu;
	}
	uint64_t value;
	memcpy(&value, &event->value, sizeof(value));
	put_arg(encoder, start, FXT_ARG_DOUBLE, owner, NULL, value);
	fxt_put(encoder, id);
	fxt_close(encoder, start);
}

// A gap need not nest with calls, so one that lasts goes on a track of its own.
static void add_gap(struct fxt_picture *picture, const struct event *event)
{
	struct fxt_encoder *encoder = picture->encoder;
	const char *name = gap_name(gap_shown_kind(event));
	size_t start = open_event(picture, event->duration_ns ? FXT_ASYNC_BEGIN : FXT_INSTANT,
				  event->thread, event->time_ns, "gap", name);
	if (event->lost)
		put_number(encoder, start, "lost", event->lost);
	if (event->thread != NO_THREAD)
		put_number(encoder, start, "tid", trace_thread(encoder->trace, event->thread)->tid);
	else if (event->cpu != NO_CPU && event->id == GAP_LOST_SCHED)
		put_number(encoder, start, "on_cpu", event->cpu);
	if (event->duration_ns) {
		fxt_put(encoder, ++picture->gap_count);
		fxt_close(encoder, start);
		start = open_event(picture, FXT_ASYNC_END, event->thread,
				   event->time_ns + event->duration_ns, "gap", name);
		fxt_put(encoder, picture->gap_count);
	}
	fxt_close(encoder, start);
}

void fxt_picture_add(struct fxt_picture *picture, const struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		sample_spans_add(picture->samples, event);
	else if (event->kind == EVENT_INSTANT)
		add_instant(picture, event);
	else if (event->kind == EVENT_COUNTER)
		add_counter(picture, event);
	else if (event->kind == EVENT_GAP && !gap_is_lead_in(event))
		add_gap(picture, event);
	sched_picture_add(picture->sched, event);
}

void fxt_picture_end_samples(struct fxt_picture *picture, uint32_t thread, uint64_t time_ns)
{
	sample_spans_end(picture->samples, thread, time_ns);
}

void fxt_picture_finish(struct fxt_picture *picture)
{
	sample_spans_finish(picture->samples);
	sched_picture_finish(picture->sched);
}
