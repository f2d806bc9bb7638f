#include "formats/call_log.h"

#include <stdio.h>
#include <string.h>

enum {
	BUFFER_BYTES = 1 << 17,
	MOST_LEVELS = 512, // Of indentation.
	LONGEST_NAME = 1 << 15,
	LONGEST_LINE = LONGEST_NAME + 2 * MOST_LEVELS + 256,
	COPY_STEP = 32, // Short text is copied in fixed steps, past its end.
	TIME_COLUMNS = 13,
	STACK_COLUMNS = 9, // As wide as the usual stack size, 8'388'608.
};

struct open_call {
	uint64_t time_ns;
	uint32_t stack_bytes;
	uint8_t flags;
	bool shown;
};

struct thread_log {
	char label[COPY_STEP];
	size_t label_length;
	uint32_t last_function;
	struct open_call *calls;
	size_t depth, capacity;
};

struct name {
	char *text;
	size_t length;
};

struct call_log {
	struct sink sink;
	const struct trace *trace;
	struct outfile *file;
	struct call_log_options options;
	GArray *threads, *names;
	char groups[1000][4]; // '000 to '999
	size_t used;
	char buffer[BUFFER_BYTES + LONGEST_LINE];
};

static void catch_up_with_trace(struct call_log *log)
{
	for (uint32_t id = log->threads->len; id < trace_thread_count(log->trace); id++) {
		struct thread_log thread = { .last_function = UINT32_MAX };
		thread.label_length = snprintf(thread.label, sizeof(thread.label), "FUN %5d ",
					       trace_thread(log->trace, id)->tid);
		g_array_append_val(log->threads, thread);
	}
	for (uint32_t id = log->names->len; id < trace_function_count(log->trace); id++) {
		g_autofree char *text = text_printable(trace_function(log->trace, id)->name);
		struct name name = { NULL, 1 + strnlen(text, LONGEST_NAME) };
		name.text = g_malloc0(name.length + COPY_STEP);
		name.text[0] = '&';
		memcpy(name.text + 1, text, name.length - 1);
		g_array_append_val(log->names, name);
	}
}

// Aligned to the right of `columns`, in groups of three.
static inline char *put_number(const struct call_log *log, char *at, uint64_t number,
			       size_t columns)
{
	size_t length = 0;
	uint64_t head = number;
	for (; head >= 1000; head /= 1000)
		length += 4;
	length += 1 + (head >= 10) + (head >= 100);
	memset(at, ' ', 16);
	char *end = at + MAX(length, columns), *digit = end;
	for (; number >= 1000; number /= 1000)
		memcpy(digit -= 4, log->groups[number % 1000], 4);
	do
		*--digit = (char)('0' + number % 10);
	while (number /= 10);
	return end;
}

static inline char *put_call(const struct call_log *log, char *at, const struct thread_log *thread,
			     const struct event *event, uint32_t stack_bytes)
{
	memcpy(at, thread->label, COPY_STEP);
	at = put_number(log, at + thread->label_length, event->time_ns, TIME_COLUMNS);
	*at++ = ' ';
	at = put_number(log, at, stack_bytes, STACK_COLUMNS);
	size_t indent = 1 + 2 * MIN(thread->depth, MOST_LEVELS);
	for (size_t i = 0; i < indent; i += COPY_STEP)
		memset(at + i, ' ', COPY_STEP);
	at += indent;
	const struct name *name = &g_array_index(log->names, struct name, event->id);
	for (size_t i = 0; i < name->length; i += COPY_STEP)
		memcpy(at + i, name->text + i, COPY_STEP);
	return at + name->length;
}

static char *put_begin(const struct call_log *log, char *at, struct thread_log *thread,
		       const struct event *event)
{
	// A call that was in progress at the start, or a coroutine's that goes on, is only a level.
	bool is_call = !event->flags,
	     shallow = !log->options.depth || thread->depth < (size_t)log->options.depth;
	bool shown =
		shallow && (!is_call || log->options.repeats || event->id != thread->last_function);
	if (is_call && shown) {
		at = put_call(log, at, thread, event, event->stack_bytes);
		*at++ = '\n';
		thread->last_function = event->id;
	}
	if (thread->depth == thread->capacity) {
		thread->capacity = MAX(16, 2 * thread->capacity);
		thread->calls = g_renew(struct open_call, thread->calls, thread->capacity);
	}
	thread->calls[thread->depth++] =
		(struct open_call){ event->time_ns, event->stack_bytes, event->flags, shown };
	return at;
}

static char *put_end(const struct call_log *log, char *at, struct thread_log *thread,
		     const struct event *event)
{
	const struct open_call *call = &thread->calls[--thread->depth];
	if (!log->options.returns || !call->shown ||
	    event->flags & (EVENT_UNFINISHED | EVENT_CONTINUED))
		return at;
	char *line = at;
	at = put_call(log, at, thread, event, call->stack_bytes);
	line[0] = 'R';
	line[1] = 'E';
	line[2] = 'T';
	bool late_start = call->flags, late_end = event->flags;
	at = stpcpy(at, late_start && late_end ? " (about " :
			late_start	       ? " (at least " :
			late_end	       ? " (at most " :
						 " (");
	return stpcpy(put_number(log, at, event->time_ns - call->time_ns, 0), " ns)\n");
}

static char *put_loss(const struct call_log *log, char *at, const struct thread_log *thread,
		      const struct event *event)
{
	at = stpcpy(stpcpy(at, "GAP"), thread->label + strlen("FUN"));
	at = stpcpy(put_number(log, at, event->time_ns, TIME_COLUMNS), " ");
	return stpcpy(put_number(log, at, event->lost, STACK_COLUMNS), " events lost\n");
}

bool call_log_flush(struct call_log *log, GError **error)
{
	size_t used = log->used;
	log->used = 0;
	return outfile_write(log->file, log->buffer, used, error) &&
	       outfile_flush(log->file, error);
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct call_log *log = (struct call_log *)sink;
	catch_up_with_trace(log);
	for (const struct event *event = events; event < events + count; event++) {
		if (event->thread == NO_THREAD)
			continue;
		struct thread_log *thread =
			&g_array_index(log->threads, struct thread_log, event->thread);
		char *at = log->buffer + log->used;
		if (event->kind == EVENT_BEGIN)
			at = put_begin(log, at, thread, event);
		else if (event->kind == EVENT_END)
			at = put_end(log, at, thread, event);
		else if (event->kind == EVENT_GAP && event->id == GAP_LOST_CALLS)
			at = put_loss(log, at, thread, event);
		log->used = at - log->buffer;
		if (log->used >= BUFFER_BYTES && !call_log_flush(log, error))
			return false;
	}
	return count == EMITTER_BATCH || call_log_flush(log, error);
}

struct call_log *call_log_new(const struct trace *trace, struct outfile *file,
			      const struct call_log_options *options)
{
	struct call_log *log = g_new0(struct call_log, 1);
	log->sink.consume = consume;
	log->trace = trace;
	log->file = file;
	log->options = *options;
	log->threads = g_array_new(false, false, sizeof(struct thread_log));
	log->names = g_array_new(false, false, sizeof(struct name));
	for (int i = 0; i < 1000; i++)
		memcpy(log->groups[i],
		       (char[]){ '\'', '0' + i / 100, '0' + i / 10 % 10, '0' + i % 10 }, 4);
	return log;
}

void call_log_free(struct call_log *log)
{
	if (!log)
		return;
	for (size_t i = 0; i < log->threads->len; i++)
		g_free(g_array_index(log->threads, struct thread_log, i).calls);
	for (size_t i = 0; i < log->names->len; i++)
		g_free(g_array_index(log->names, struct name, i).text);
	g_array_unref(log->threads);
	g_array_unref(log->names);
	g_free(log);
}

struct sink *call_log_sink(struct call_log *log)
{
	return &log->sink;
}
