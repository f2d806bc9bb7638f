// Reads the FXT that rearview wrote. Each thread's spans come in order, parents first, so they
// stream: a complete record's end waits on a stack until the thread's time reaches it.
#include "base/pages.h"
#include "formats/fxt_blobs.h"
#include "formats/fxt_parser.h"
#include "formats/fxt_sched_blob.h"
#include "formats/handoff.h"
#include "formats/recursion_tables.h"
#include "trace/gap.h"

#define UNBOUND UINT32_MAX
#define NO_END UINT64_MAX // A span that waits for an end record.

enum {
	CALL_BYTES = 3 * FXT_WORD,
	BLOCK_CALLS = 1 << 14,
	PREFETCH_BYTES = 1024,
	MOST_BLOB_BYTES = 1 << 28,
};

struct frame {
	uint64_t end_ns;
	uint32_t function; // The floor's is UNBOUND.
	// For a counter, of a span that waits for an end record.
	bool outermost;
	uint8_t flags;
	uint64_t start_ns;
};

struct lane {
	struct recursion recursion; // First: see recursion_tables.h.
	struct frame *frames; // Frame 0 is a floor with NO_END.
	size_t top, capacity;
	uint64_t now_ns; // Even in a damaged file, time does not run back.
};

struct call_block {
	uint32_t function_count;
	size_t count;
	struct timed_call calls[BLOCK_CALLS];
};

struct own_parser {
	struct fxt_parser parser;
	struct emitter *out;
	struct call_counter *counter;
	struct blob_parser *blobs;
	GByteArray *parts; // Of a blob that takes several records.
	GArray *lanes; // By thread.
	size_t recursion_entries;
	uint64_t sched_now_ns;
	bool finished;
	struct handoff *handoff; // To the counter.
	struct call_block *calls;
	uint32_t threads[FXT_THREADS];
	uint32_t functions[2 * FXT_STRINGS]; // By any reference to a name.
};

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_free(lane->frames);
	g_free(lane->recursion.until_ns);
}

// With room for some more frames.
static struct lane *lane_of(struct own_parser *parser, uint32_t thread)
{
	if (thread >= parser->lanes->len)
		g_array_set_size(parser->lanes, thread + 1);
	struct lane *lane = &g_array_index(parser->lanes, struct lane, thread);
	if (lane->top + 128 >= lane->capacity) {
		lane->capacity = 2 * lane->capacity + 256;
		lane->frames = g_renew(struct frame, lane->frames, lane->capacity);
		lane->frames[0] = (struct frame){ .end_ns = NO_END, .function = UNBOUND };
	}
	return lane;
}

static inline uint64_t word_at(const uint8_t *bytes, size_t index)
{
	uint64_t word;
	memcpy(&word, bytes + index * FXT_WORD, sizeof(word));
	return word;
}

// A series of complete records of one thread, in the making.
struct run {
	const uint8_t *at, *last_record;
	uint32_t kind; // The half of a header that they share.
	uint32_t thread;
	struct lane *lane;
};

// The function of the record in hand, or UNBOUND if it is not part of the run.
static inline uint32_t run_next(const struct own_parser *parser, const struct run *run,
				uint64_t *start_ns, uint64_t *end_ns)
{
	if (G_UNLIKELY(run->at > run->last_record))
		return UNBOUND;
	__builtin_prefetch(run->at + PREFETCH_BYTES);
	uint64_t header = word_at(run->at, 0);
	*start_ns = word_at(run->at, 1);
	*end_ns = word_at(run->at, 2);
	if (G_UNLIKELY((uint32_t)header != run->kind || (*start_ns | *end_ns) >= FXT_TIME_LIMIT))
		return UNBOUND;
	return parser->functions[header >> 48];
}

// Goes on while the batch and the stack have room, and returns where it stopped.
static const uint8_t *emit_run(struct own_parser *parser, struct run run)
{
	struct emitter *out = parser->out;
	if (out->count >= EMITTER_BATCH * 3 / 4)
		emitter_flush(out, NULL);
	struct frame *frame = run.lane->frames + run.lane->top;
	const struct frame *last_frame = run.lane->frames + run.lane->capacity - 1;
	struct event *event = out->events + out->count;
	const struct event *last_event = out->events + EMITTER_BATCH - 2;
	uint64_t now_ns = run.lane->now_ns, start_ns = 0, end_ns = 0;
	for (uint32_t function; (function = run_next(parser, &run, &start_ns, &end_ns)) != UNBOUND;
	     run.at += CALL_BYTES) {
		for (; frame->end_ns <= start_ns && event < last_event; frame--) {
			now_ns = MAX(now_ns, frame->end_ns);
			*event++ = (struct event){ now_ns, run.thread, frame->function,
						   .kind = EVENT_END };
		}
		if (G_UNLIKELY(event >= last_event || frame == last_frame))
			break;
		now_ns = MAX(now_ns, start_ns);
		*event++ = (struct event){ now_ns, run.thread, function, .kind = EVENT_BEGIN };
		(++frame)->end_ns = end_ns;
		frame->function = function;
	}
	run.lane->top = frame - run.lane->frames;
	run.lane->now_ns = now_ns;
	out->count = event - out->events;
	return run.at;
}

static bool count_block(void *context, void *data, size_t size, GError **error)
{
	struct call_counter *counter = context;
	const struct call_block *block = data;
	counter->take(counter, block->calls, block->count, block->function_count);
	return true;
}

// The block that is being filled, with room for at least one call.
static struct call_block *call_block_of(struct own_parser *parser)
{
	struct call_block *full = parser->calls;
	if (G_LIKELY(full->count < BLOCK_CALLS))
		return full;
	full->function_count = trace_function_count(parser->out->trace);
	struct block block = { full, sizeof(*full), sizeof(*full) };
	handoff_swap(parser->handoff, &block, NULL);
	parser->calls = block.data ? block.data : pages_new(sizeof(*full));
	parser->calls->count = 0;
	return parser->calls;
}

// The same for a counter, which gets a complete record at once.
static __attribute__((noinline)) const uint8_t *count_run(struct own_parser *parser, struct run run)
{
	struct call_block *block = call_block_of(parser);
	size_t most = MIN(BLOCK_CALLS - block->count, run.lane->capacity - run.lane->top - 1);
	const uint8_t *last =
		run.at + MIN((size_t)(run.last_record - run.at), (most - 1) * CALL_BYTES);
	struct frame *frame = run.lane->frames + run.lane->top;
	struct timed_call *call = block->calls + block->count;
	struct recursion recursion = run.lane->recursion;
	for (; run.at <= last; run.at += CALL_BYTES, call++) {
		__builtin_prefetch(run.at + PREFETCH_BYTES);
		__builtin_prefetch((char *)call + PREFETCH_BYTES, 1);
		uint64_t header = word_at(run.at, 0), start_ns = word_at(run.at, 1),
			 end_ns = word_at(run.at, 2);
		uint32_t function = parser->functions[header >> 48];
		if (G_UNLIKELY((uint32_t)header != run.kind || end_ns >= FXT_TIME_LIMIT ||
			       start_ns > end_ns || function >= recursion.size))
			break;
		while (frame->end_ns <= start_ns)
			frame--;
		call->duration_ns = end_ns - start_ns;
		call->function = function;
		call->caller = frame->function + 1;
		call->outermost = recursion_enter(&recursion, function, start_ns, end_ns);
		call->flags = 0;
		(++frame)->end_ns = end_ns;
		frame->function = function;
	}
	run.lane->top = frame - run.lane->frames;
	block->count = call - block->calls;
	return run.at;
}

static size_t own_take_run(struct fxt_parser *base, const uint8_t *bytes, size_t size)
{
	struct own_parser *parser = (struct own_parser *)base;
	const uint8_t *at = bytes, *before = NULL;
	while (at != before && bytes + size - at >= CALL_BYTES) {
		uint32_t kind = word_at(at, 0), thread = parser->threads[kind >> 24];
		if ((kind & 0xffffff) != fxt_event_header(FXT_COMPLETE, 3) || thread == UNBOUND)
			break;
		struct run run = { at, bytes + size - CALL_BYTES, kind, thread,
				   lane_of(parser, thread) };
		before = at;
		at = parser->counter ? count_run(parser, run) : emit_run(parser, run);
	}
	return at - bytes;
}

// For the frames below the top one.
static void renew_recursion(struct own_parser *parser, struct lane *lane)
{
	recursion_renew(&lane->recursion, trace_function_count(parser->out->trace), parser->lanes,
			&parser->recursion_entries);
	for (size_t i = 1; i < lane->top; i++)
		recursion_enter(&lane->recursion, lane->frames[i].function, 0,
				lane->frames[i].end_ns);
}

static void count_edge(struct own_parser *parser, struct lane *lane, const struct event *edge)
{
	struct frame *frame = &lane->frames[lane->top];
	bool complete = frame->end_ns != NO_END;
	if (edge->kind == EVENT_BEGIN) {
		if (edge->id >= lane->recursion.size)
			renew_recursion(parser, lane);
		frame->start_ns = edge->time_ns;
		frame->flags = edge->flags;
		frame->outermost =
			recursion_enter(&lane->recursion, edge->id, edge->time_ns, frame->end_ns);
	}
	if (complete != (edge->kind == EVENT_BEGIN))
		return;
	struct call_block *block = call_block_of(parser);
	block->calls[block->count++] =
		(struct timed_call){ MAX(complete ? frame->end_ns : 0, edge->time_ns) -
					     frame->start_ns,
				     edge->id, frame[-1].function + 1, frame->outermost,
				     frame->flags | (edge->flags & ~EVENT_CONTINUED) };
	if (!complete && frame->outermost && lane->recursion.size)
		recursion_leave(&lane->recursion, edge->id);
}

// Of the frame on top, which an end takes off.
static void emit_edge(struct own_parser *parser, struct lane *lane, struct event edge)
{
	edge.time_ns = lane->now_ns = MAX(lane->now_ns, edge.time_ns);
	edge.id = lane->frames[lane->top].function;
	if (parser->counter)
		count_edge(parser, lane, &edge);
	else
		emit(parser->out, edge);
	lane->top -= edge.kind == EVENT_END;
}

// Ends the complete spans that are over by then.
static struct lane *advance(struct own_parser *parser, uint32_t thread, uint64_t time_ns)
{
	struct lane *lane = lane_of(parser, thread);
	while (lane->frames[lane->top].end_ns <= time_ns)
		emit_edge(parser, lane,
			  (struct event){ lane->frames[lane->top].end_ns, thread,
					  .kind = EVENT_END });
	return lane;
}

static uint8_t take_flags(uint64_t header, struct cursor *body)
{
	uint8_t flags = 0;
	for (size_t i = fxt_bits(header, 20, 4); i; i--) {
		uint64_t arg = cursor_u64(body), name = fxt_bits(arg, 16, 16);
		cursor_bytes(body, (fxt_bits(arg, 4, 12) - 1) * FXT_WORD);
		if (name >= FXT_NAME_INFERRED && name <= FXT_NAME_CONTINUED)
			flags |= 1 << (name - FXT_NAME_INFERRED);
	}
	return flags;
}

static void take_span(struct own_parser *parser, uint64_t header, struct cursor *body)
{
	uint64_t type = fxt_bits(header, 16, 4);
	if (type < FXT_BEGIN || type > FXT_COMPLETE || fxt_bits(header, 32, 16) == FXT_NAME_SAMPLED)
		return;
	struct event edge = { cursor_u64(body), parser->threads[fxt_bits(header, 24, 8)],
			      .kind = type == FXT_END ? EVENT_END : EVENT_BEGIN };
	edge.flags = take_flags(header, body);
	uint32_t function = parser->functions[header >> 48];
	uint64_t end_ns = type == FXT_COMPLETE ? cursor_u64(body) : 0;
	body->overrun |= edge.thread == UNBOUND || function == UNBOUND ||
			 (edge.time_ns | end_ns) >= FXT_TIME_LIMIT;
	if (body->overrun)
		return;
	struct lane *lane =
		advance(parser, edge.thread, type == FXT_END ? NO_END - 1 : edge.time_ns);
	if (type != FXT_END)
		lane->frames[++lane->top] =
			(struct frame){ .end_ns = type == FXT_COMPLETE ? end_ns : NO_END,
					.function = function };
	if (lane->top)
		emit_edge(parser, lane, edge);
}

static void take_event(struct own_parser *parser, struct cursor *blob)
{
	struct event event;
	if (!blob_parse_event(parser->blobs, blob, &event))
		return;
	bool is_gap = event.kind == EVENT_GAP, lasts = is_gap || event.kind == EVENT_SAMPLE;
	if ((event.time_ns | (lasts ? event.duration_ns : 0)) >= FXT_TIME_LIMIT) {
		blob->overrun = true;
		return;
	}
	if ((is_gap ? gap_is_in_thread_order(event.id) : event.kind == EVENT_SAMPLE) &&
	    event.thread != NO_THREAD) {
		struct lane *lane = advance(parser, event.thread, event.time_ns);
		event.time_ns = lane->now_ns = MAX(lane->now_ns, event.time_ns);
	}
	emit(parser->out, event);
}

static bool take_whole_blob(struct own_parser *parser, uint64_t name, struct cursor *blob,
			    GError **error)
{
	if (name == FXT_NAME_LAYOUT) {
		uint32_t version = cursor_u32(blob);
		if (version > FXT_LAYOUT_VERSION)
			return fail_with(
				error, ERROR_UNSUPPORTED,
				"a newer rearview wrote this trace (layout %u; this one reads up to %d); upgrade, or open it in Perfetto",
				version, FXT_LAYOUT_VERSION);
	} else if (name == FXT_NAME_EVENT) {
		take_event(parser, blob);
	} else if (name == FXT_NAME_SCHEDULER) {
		sched_blob_emit(blob, blob_parser_threads(parser->blobs), &parser->sched_now_ns,
				parser->out);
	} else if (name == FXT_NAME_BINDING) {
		uint32_t index = cursor_u32(blob) % FXT_STRINGS;
		parser->functions[index] = blob_parse_function_id(parser->blobs, blob);
	} else if (name == FXT_NAME_FINISH) {
		parser->finished = true;
	} else {
		blob_parse_table(parser->blobs, name, blob);
	}
	return true;
}

static bool take_blob(struct own_parser *parser, uint64_t header, struct cursor *body,
		      GError **error)
{
	uint64_t name = fxt_bits(header, 16, 16);
	struct cursor blob = cursor_slice(body, fxt_bits(header, 32, 15));
	body->overrun |= parser->parts->len > MOST_BLOB_BYTES;
	if (body->overrun || fxt_bits(header, 48, 8) != FXT_BLOB_RAW)
		return true;
	if (name == FXT_NAME_PART || parser->parts->len) {
		g_byte_array_append(parser->parts, blob.data, blob.size);
		blob = cursor_over(parser->parts->data, parser->parts->len, blob.what);
	}
	if (name == FXT_NAME_PART)
		return true;
	bool taken = take_whole_blob(parser, name, &blob, error);
	g_byte_array_set_size(parser->parts, 0);
	body->overrun = blob.overrun;
	return taken;
}

static bool own_take_record(struct fxt_parser *base, uint64_t header, struct cursor *body,
			    GError **error)
{
	struct own_parser *parser = (struct own_parser *)base;
	uint64_t type = fxt_bits(header, 0, 4);
	if (parser->finished) {
		body->overrun = true; // Another file's ids would be taken for this one's.
	} else if (type == FXT_EVENT) {
		take_span(parser, header, body);
	} else if (type == FXT_BLOB) {
		return take_blob(parser, header, body, error);
	} else if (type == FXT_THREAD) {
		cursor_u64(body);
		parser->threads[fxt_bits(header, 16, 8)] =
			trace_add_thread(parser->out->trace, 0, cursor_u64(body), NULL);
	}
	return true;
}

static bool own_finish(struct fxt_parser *base)
{
	struct own_parser *parser = (struct own_parser *)base;
	for (uint32_t thread = 0; thread < parser->lanes->len; thread++) {
		for (struct lane *lane; (lane = advance(parser, thread, NO_END - 1))->top;)
			emit_edge(parser, lane,
				  (struct event){ .thread = thread,
						  .kind = EVENT_END,
						  .flags = EVENT_INFERRED | EVENT_UNFINISHED });
		if (parser->counter)
			parser->counter->latest_ns =
				MAX(parser->counter->latest_ns, lane_of(parser, thread)->now_ns);
	}
	if (parser->counter) {
		handoff_wait(parser->handoff, NULL);
		parser->counter->take(parser->counter, parser->calls->calls, parser->calls->count,
				      trace_function_count(parser->out->trace));
	}
	return parser->finished;
}

static void own_free(struct fxt_parser *base)
{
	struct own_parser *parser = (struct own_parser *)base;
	handoff_free(parser->handoff);
	pages_free(parser->calls, sizeof(*parser->calls));
	blob_parser_free(parser->blobs);
	g_byte_array_unref(parser->parts);
	g_array_unref(parser->lanes);
	g_free(parser);
}

struct fxt_parser *fxt_own_parser_new(struct emitter *out, struct call_counter *counter)
{
	struct own_parser *parser = g_new0(struct own_parser, 1);
	parser->parser = (struct fxt_parser){ own_take_run, own_take_record, own_finish, own_free };
	parser->out = out;
	parser->counter = counter;
	if (counter) {
		parser->handoff = handoff_new(count_block, counter);
		parser->calls = pages_new(sizeof(*parser->calls));
		parser->calls->count = 0;
	}
	parser->blobs = blob_parser_new(out->trace);
	parser->parts = g_byte_array_new();
	parser->lanes = g_array_new(false, true, sizeof(struct lane));
	g_array_set_clear_func(parser->lanes, lane_clear);
	memset(parser->threads, 0xff, sizeof(parser->threads));
	memset(parser->functions, 0xff, sizeof(parser->functions));
	return &parser->parser;
}
