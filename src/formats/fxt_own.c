// Reads the FXT that rearview wrote. Each thread's spans come in order, parents first, so they
// stream: a complete record's end waits on a stack until the thread's time reaches it.
#include "formats/fxt_blobs.h"
#include "formats/fxt_parser.h"
#include "trace/gap.h"

#define UNBOUND UINT32_MAX
#define NO_END UINT64_MAX // A span that waits for an end record.

enum {
	CALL_BYTES = 3 * FXT_WORD,
	MOST_BLOB_BYTES = 1 << 28,
};

struct frame {
	uint64_t end_ns;
	uint32_t function;
};

struct lane {
	struct frame *frames; // Frame 0 is a floor with NO_END.
	size_t top, capacity;
	uint64_t now_ns; // Even in a damaged file, time does not run back.
};

struct own_parser {
	struct fxt_parser parser;
	struct emitter *out;
	struct blob_parser *blobs;
	GByteArray *parts; // Of a blob that takes several records.
	GArray *lanes; // By thread.
	uint64_t sched_now_ns;
	bool finished;
	uint32_t threads[FXT_THREADS];
	uint32_t functions[2 * FXT_STRINGS]; // By any reference to a name.
};

static void lane_clear(void *data)
{
	g_free(((struct lane *)data)->frames);
}

// With room for one more frame.
static struct lane *lane_of(struct own_parser *parser, uint32_t thread)
{
	if (thread >= parser->lanes->len)
		g_array_set_size(parser->lanes, thread + 1);
	struct lane *lane = &g_array_index(parser->lanes, struct lane, thread);
	if (lane->top + 1 >= lane->capacity) {
		lane->capacity = 2 * lane->capacity + 16;
		lane->frames = g_renew(struct frame, lane->frames, lane->capacity);
		lane->frames[0].end_ns = NO_END;
	}
	return lane;
}

static inline uint64_t word_at(const uint8_t *bytes, size_t index)
{
	uint64_t word;
	memcpy(&word, bytes + index * FXT_WORD, sizeof(word));
	return word;
}

// Takes complete records of one thread while the batch and the stack have room for them.
static size_t take_calls(struct own_parser *parser, const uint8_t *bytes, size_t size)
{
	const uint32_t kind = word_at(bytes, 0), thread = parser->threads[kind >> 24];
	if ((kind & 0xffffff) != fxt_event_header(FXT_COMPLETE, 3) || thread == UNBOUND)
		return 0;
	struct emitter *out = parser->out;
	if (out->count >= EMITTER_BATCH * 3 / 4)
		emitter_flush(out, NULL);
	struct lane *lane = lane_of(parser, thread);
	struct frame *frame = lane->frames + lane->top;
	const struct frame *last_frame = lane->frames + lane->capacity - 1;
	struct event *event = out->events + out->count;
	const struct event *last_event = out->events + EMITTER_BATCH - 2;
	const uint8_t *at = bytes, *last_record = bytes + size - CALL_BYTES;
	uint64_t now_ns = lane->now_ns;

	for (; at <= last_record; at += CALL_BYTES) {
		uint64_t header = word_at(at, 0), start_ns = word_at(at, 1);
		uint64_t end_ns = word_at(at, 2);
		uint32_t function = parser->functions[header >> 48];
		if (G_UNLIKELY((uint32_t)header != kind || function == UNBOUND ||
			       (start_ns | end_ns) >= FXT_TIME_LIMIT))
			break;
		for (; frame->end_ns <= start_ns && event < last_event; frame--) {
			now_ns = MAX(now_ns, frame->end_ns);
			*event++ = (struct event){ now_ns, thread, frame->function,
						   .kind = EVENT_END };
		}
		if (G_UNLIKELY(event >= last_event || frame == last_frame))
			break;
		now_ns = MAX(now_ns, start_ns);
		*event++ = (struct event){ now_ns, thread, function, .kind = EVENT_BEGIN };
		*++frame = (struct frame){ end_ns, function };
	}
	lane->top = frame - lane->frames;
	lane->now_ns = now_ns;
	out->count = event - out->events;
	return at - bytes;
}

static size_t own_take_run(struct fxt_parser *base, const uint8_t *bytes, size_t size)
{
	size_t at = 0;
	for (size_t taken = 1; taken && size - at >= CALL_BYTES; at += taken)
		taken = take_calls((struct own_parser *)base, bytes + at, size - at);
	return at;
}

static void emit_edge(struct own_parser *parser, struct lane *lane, struct event edge)
{
	edge.time_ns = lane->now_ns = MAX(lane->now_ns, edge.time_ns);
	edge.id = lane->frames[lane->top].function;
	lane->top -= edge.kind == EVENT_END;
	emit(parser->out, edge);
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
			(struct frame){ type == FXT_COMPLETE ? end_ns : NO_END, function };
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
	uint64_t *now_ns = NULL;
	if (is_gap ? gap_is_in_thread_order(event.id) : event.kind == EVENT_SAMPLE) {
		if (event.thread != NO_THREAD)
			now_ns = &advance(parser, event.thread, event.time_ns)->now_ns;
	} else if (event.kind >= EVENT_SWITCH && event.kind <= EVENT_MIGRATION) {
		now_ns = &parser->sched_now_ns;
	}
	if (now_ns)
		event.time_ns = *now_ns = MAX(*now_ns, event.time_ns);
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
	}
	return parser->finished;
}

static void own_free(struct fxt_parser *base)
{
	struct own_parser *parser = (struct own_parser *)base;
	blob_parser_free(parser->blobs);
	g_byte_array_unref(parser->parts);
	g_array_unref(parser->lanes);
	g_free(parser);
}

struct fxt_parser *fxt_own_parser_new(struct emitter *out)
{
	struct own_parser *parser = g_new0(struct own_parser, 1);
	parser->parser = (struct fxt_parser){ own_take_run, own_take_record, own_finish, own_free };
	parser->out = out;
	parser->blobs = blob_parser_new(out->trace);
	parser->parts = g_byte_array_new();
	parser->lanes = g_array_new(false, true, sizeof(struct lane));
	g_array_set_clear_func(parser->lanes, lane_clear);
	memset(parser->threads, 0xff, sizeof(parser->threads));
	memset(parser->functions, 0xff, sizeof(parser->functions));
	return &parser->parser;
}
