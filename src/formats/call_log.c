// A line is put together from tables, in pieces of fixed size, each copied past its end and then
// overwritten by the next.
#include "formats/call_log.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "formats/spool.h"

// A steady flow is written in whole blocks, which are far cheaper, if they fill within this time.
#define FLUSH_INTERVAL_NS (10 * NS_PER_MS)

enum {
	MOST_LEVELS = 512, // Of indentation.
	LONGEST_NAME = 1 << 15,
	LONGEST_LINE = LONGEST_NAME + 2 * MOST_LEVELS + 256,
	COPY_STEP = 32,
	PREFETCH_BYTES = 1024,
	TIME_COLUMNS = 13,
	STACK_COLUMNS = 9, // As wide as the usual stack size, 8'388'608.
	STACK_STEP = 8,
	TABLED_STACK_BYTES = 1 << 16,
	GROUP = 1000,
	GROUP_COLUMNS = 4,
	MILLION = GROUP * GROUP,
};

struct open_call {
	uint64_t time_ns;
	uint32_t stack_bytes;
	uint8_t flags;
	bool shown;
};

struct thread_log {
	char label[COPY_STEP];
	// The start of each line in one millisecond: the label, and the time but for its last six
	// digits.
	char lead[COPY_STEP];
	size_t lead_length;
	uint64_t lead_ns;
	uint32_t last_function;
	struct open_call *calls; // Only if returns are printed.
	size_t depth, capacity;
};

struct name {
	char *text; // With its & and a newline.
	size_t length;
};

struct line {
	const struct event *event;
	size_t depth;
};

struct call_log {
	struct sink sink;
	const struct trace *trace;
	struct outfile *file;
	struct spool spool;
	struct call_log_options options;
	size_t most_depth;
	GArray *threads, *names;
	uint64_t written_ns; // When lines last went out,
	bool waiting; // and whether there are new ones.
	char groups[GROUP][GROUP_COLUMNS]; // '000 to '999
	char stacks[TABLED_STACK_BYTES / STACK_STEP]
		   [STACK_STEP]; // The column, but its first blank.
};

static void catch_up_with_trace(struct call_log *log)
{
	for (uint32_t id = log->threads->len; id < trace_thread_count(log->trace); id++) {
		struct thread_log thread = { .last_function = UINT32_MAX,
					     .lead_ns = UINT64_MAX - MILLION };
		snprintf(thread.label, sizeof(thread.label), "FUN %5d ",
			 trace_thread(log->trace, id)->tid);
		g_array_append_val(log->threads, thread);
	}
	for (uint32_t id = log->names->len; id < trace_function_count(log->trace); id++) {
		g_autofree char *text = text_printable(trace_function(log->trace, id)->name);
		struct name name = { NULL, 2 + strnlen(text, LONGEST_NAME) };
		name.text = g_malloc0(name.length + COPY_STEP);
		snprintf(name.text, name.length + 1, "&%.*s\n", LONGEST_NAME, text);
		g_array_append_val(log->names, name);
	}
}

// Aligned to the right of `columns`, in groups of three.
static char *put_number(const struct call_log *log, char *at, uint64_t number, size_t columns)
{
	size_t length = 0;
	uint64_t head = number;
	for (; head >= GROUP; head /= GROUP)
		length += GROUP_COLUMNS;
	length += 1 + (head >= 10) + (head >= 100);
	memset(at, ' ', 16);
	char *end = at + MAX(length, columns), *digit = end;
	for (; number >= GROUP; number /= GROUP)
		memcpy(digit -= GROUP_COLUMNS, log->groups[number % GROUP], GROUP_COLUMNS);
	do
		*--digit = (char)('0' + number % 10);
	while (number /= 10);
	return end;
}

// The label and the time, the long way. Keeps the lead for the lines that follow.
static __attribute__((cold)) char *put_new_time(const struct call_log *log, char *at,
						struct thread_log *thread, uint64_t time_ns)
{
	char *end = put_number(log, stpcpy(at, thread->label), time_ns, TIME_COLUMNS);
	if (time_ns >= MILLION && end - at <= COPY_STEP + 2 * GROUP_COLUMNS) {
		thread->lead_ns = time_ns - time_ns % MILLION;
		thread->lead_length = end - at - 2 * GROUP_COLUMNS;
		memcpy(thread->lead, at, thread->lead_length);
	}
	return end;
}

static inline char *put_time(const struct call_log *log, char *at, struct thread_log *thread,
			     uint64_t time_ns)
{
	if (G_UNLIKELY(time_ns - thread->lead_ns >= MILLION))
		return put_new_time(log, at, thread, time_ns);
	uint32_t ns = time_ns - thread->lead_ns;
	char *end = at + thread->lead_length + 2 * GROUP_COLUMNS;
	memcpy(at, thread->lead, COPY_STEP);
	memcpy(end - 2 * GROUP_COLUMNS, log->groups[ns / GROUP], GROUP_COLUMNS);
	memcpy(end - GROUP_COLUMNS, log->groups[ns % GROUP], GROUP_COLUMNS);
	return end;
}

// With a space in front.
static inline char *put_stack(const struct call_log *log, char *at, uint32_t bytes)
{
	memset(at, ' ', 2);
	if (G_UNLIKELY(bytes & ~(TABLED_STACK_BYTES - STACK_STEP)))
		return put_number(log, at + 1, bytes, STACK_COLUMNS);
	return mempcpy(at + 2, log->stacks[bytes / STACK_STEP], STACK_STEP);
}

static inline char *put_name(char *at, const struct name *name, size_t depth)
{
	size_t indent = 1 + 2 * depth, length = name->length;
	const char *text = name->text;
	memset(at, ' ', 3 * COPY_STEP / 2);
	if (G_UNLIKELY(indent > 3 * COPY_STEP / 2)) {
		indent = MIN(indent, 1 + 2 * MOST_LEVELS);
		for (size_t i = COPY_STEP; i < indent; i += COPY_STEP)
			memset(at + i, ' ', COPY_STEP);
	}
	at += indent;
	memcpy(at, text, COPY_STEP);
	if (G_UNLIKELY(length > COPY_STEP))
		memcpy(at, text, length);
	return at + length;
}

static inline __attribute__((always_inline)) char *put_call(const struct call_log *log, char *at,
							    struct thread_log *thread,
							    struct line line, uint32_t stack_bytes)
{
	const struct name *name = &g_array_index(log->names, struct name, line.event->id);
	__builtin_prefetch(at + PREFETCH_BYTES, 1);
	at = put_time(log, at, thread, line.event->time_ns);
	return put_name(put_stack(log, at, stack_bytes), name, line.depth);
}

static char *put_return(const struct call_log *log, char *start, struct thread_log *thread,
			struct line line, const struct open_call *call)
{
	char *at = put_call(log, start, thread, line, call->stack_bytes) - 1;
	start[0] = 'R';
	start[1] = 'E';
	start[2] = 'T';
	bool late_start = call->flags, late_end = line.event->flags;
	at = stpcpy(at, late_start && late_end ? " (about " :
			late_start	       ? " (at least " :
			late_end	       ? " (at most " :
						 " (");
	return stpcpy(put_number(log, at, line.event->time_ns - call->time_ns, 0), " ns)\n");
}

static char *put_loss(const struct call_log *log, char *at, const struct thread_log *thread,
		      const struct event *event)
{
	at = stpcpy(stpcpy(at, "GAP"), thread->label + strlen("FUN"));
	at = stpcpy(put_number(log, at, event->time_ns, TIME_COLUMNS), " ");
	return stpcpy(put_number(log, at, event->lost, STACK_COLUMNS), " events lost\n");
}

// Where the next line goes. Any line that starts before `*limit` has room.
static char *open_lines(struct call_log *log, char **limit)
{
	struct block *block = &log->spool.block;
	char *at = block_room(block, LONGEST_LINE + 1);
	*limit = (char *)block->data + MIN(block->capacity - LONGEST_LINE, log->spool.full_bytes);
	return at;
}

static bool close_lines(struct call_log *log, const char *end, GError **error)
{
	struct block *block = &log->spool.block;
	size_t size = end - (char *)block->data;
	log->waiting |= size > block->size;
	block->size = size;
	if (size >= log->spool.full_bytes)
		log->written_ns = clock_now_ns();
	return spool_send(&log->spool, error);
}

// Whether a begin is printed, or would be if it were a call. One with flags is not: a call that was
// in progress at the start, or a coroutine's that goes on, is only a level.
static inline bool is_shown(const struct call_log *log, const struct event *event, size_t depth,
			    uint32_t last_function)
{
	return depth < log->most_depth &&
	       (log->options.repeats || event->flags || event->id != last_function);
}

// For a log without returns.
static inline char *put_begin(const struct call_log *log, char *at, struct thread_log *thread,
			      const struct event *event)
{
	if (G_UNLIKELY(event->kind != EVENT_BEGIN || event->flags ||
		       !is_shown(log, event, event->depth, thread->last_function)))
		return at;
	thread->last_function = event->id;
	return put_call(log, at, thread, (struct line){ event, event->depth }, event->stack_bytes);
}

// For a log with returns.
static char *put_span(const struct call_log *log, char *at, struct thread_log *thread,
		      const struct event *event)
{
	if (event->kind == EVENT_END) {
		const struct open_call *call = &thread->calls[--thread->depth];
		if (!call->shown || event->flags & (EVENT_UNFINISHED | EVENT_CONTINUED))
			return at;
		return put_return(log, at, thread, (struct line){ event, thread->depth }, call);
	}
	bool shown = is_shown(log, event, thread->depth, thread->last_function);
	if (shown && !event->flags) {
		at = put_call(log, at, thread, (struct line){ event, thread->depth },
			      event->stack_bytes);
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

// Takes at least one event, and no other thread's.
static bool take_events(struct call_log *log, struct thread_log *thread, const struct event **first,
			const struct event *end, GError **error)
{
	const struct event *event = *first;
	const uint32_t id = event->thread;
	const bool returns = log->options.returns;
	char *limit, *at = open_lines(log, &limit);
	if (event->kind == EVENT_GAP && event->id == GAP_LOST_CALLS)
		at = put_loss(log, at, thread, event);
	for (; event < end && at < limit && event->thread == id && event->kind <= EVENT_END;
	     event++)
		at = returns ? put_span(log, at, thread, event) : put_begin(log, at, thread, event);
	*first = event + ((*first)->kind > EVENT_END);
	return close_lines(log, at, error);
}

bool call_log_flush(struct call_log *log, GError **error)
{
	log->waiting = false;
	log->written_ns = clock_now_ns();
	return spool_flush(&log->spool, error) && outfile_flush(log->file, error);
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct call_log *log = (struct call_log *)sink;
	catch_up_with_trace(log);
	for (const struct event *event = events, *end = events + count; event < end;) {
		if (event->thread == NO_THREAD)
			event++;
		else if (!take_events(
				 log,
				 &g_array_index(log->threads, struct thread_log, event->thread),
				 &event, end, error))
			return false;
	}
	bool due = !count && log->waiting && clock_now_ns() - log->written_ns >= FLUSH_INTERVAL_NS;
	return !due || call_log_flush(log, error);
}

struct call_log *call_log_new(const struct trace *trace, struct outfile *file,
			      const struct call_log_options *options)
{
	struct call_log *log = g_new0(struct call_log, 1);
	log->sink.consume = consume;
	log->trace = trace;
	log->file = file;
	spool_init(&log->spool, file);
	log->options = *options;
	log->most_depth = options->depth ? (size_t)options->depth : SIZE_MAX;
	log->threads = g_array_new(false, false, sizeof(struct thread_log));
	log->names = g_array_new(false, false, sizeof(struct name));
	char text[COPY_STEP];
	for (int i = 0; i < GROUP; i++) {
		snprintf(text, sizeof(text), "'%03d", i);
		memcpy(log->groups[i], text, GROUP_COLUMNS);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(log->stacks); i++) {
		put_number(log, text, i * STACK_STEP, STACK_COLUMNS - 1);
		memcpy(log->stacks[i], text, STACK_STEP);
	}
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
	spool_clear(&log->spool);
	g_array_unref(log->threads);
	g_array_unref(log->names);
	g_free(log);
}

struct sink *call_log_sink(struct call_log *log)
{
	return &log->sink;
}
