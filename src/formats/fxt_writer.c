// Writes FXT at 24 bytes a call, parents first.
//
// A call is first written as a begin record and a filler word. If it ends while that is still in
// the buffer, the three words become one complete record in place. Otherwise, or if a complete
// record could not say it all, it gets an end record.
#include "formats/fxt_blobs.h"
#include "formats/fxt_picture.h"
#include "formats/fxt_sched_blob.h"
#include "formats/output.h"
#include "trace/gap.h"
#include "trace/tape.h"

enum {
	CALL_WORDS = TAPE_CALL_WORDS,
	PREFETCH_WORDS = 128,
	MOST_EDGE_WORDS = 6,
	SPAN_FLAGS = EVENT_INFERRED | EVENT_ESTIMATED | EVENT_UNFINISHED | EVENT_CONTINUED,
};

// What turns the header of a begin record into that of a complete one.
#define TO_COMPLETE (fxt_event_header(FXT_COMPLETE, CALL_WORDS) - fxt_event_header(FXT_BEGIN, 2))

struct lane {
	uint64_t *frames; // Where each open call begins, in words from the start of the file.
	size_t depth, capacity;
	// A reader ends a complete record before whatever starts at its end. So a call that ends
	// when something inside it started needs an end record.
	uint64_t last_start_ns;
};

struct fxt_writer {
	struct writer writer;
	struct tape_deck deck;
	struct fxt_encoder encoder;
	struct fxt_picture *picture;
	struct blob_progress tables;
	GArray *lanes; // By thread.
	bool started;
};

static void lane_clear(void *data)
{
	g_free(((struct lane *)data)->frames);
}

static struct lane *lane_of(struct fxt_writer *writer, uint32_t thread)
{
	if (thread >= writer->lanes->len)
		g_array_set_size(writer->lanes, thread + 1);
	return &g_array_index(writer->lanes, struct lane, thread);
}

// A begin or end record, with the flags as arguments. Returns its size in words.
static inline size_t put_edge(uint64_t *record, uint64_t bits, const struct event *event)
{
	uint64_t count = 2;
	for (uint64_t flags = event->flags & SPAN_FLAGS; flags; flags &= flags - 1) {
		uint64_t name = FXT_NAME_INFERRED + __builtin_ctzll(flags);
		record[count++] = FXT_ARG_BOOL | 1 << 4 | name << 16 | UINT64_C(1) << 32;
	}
	record[0] = fxt_event_header(event->kind == EVENT_BEGIN ? FXT_BEGIN : FXT_END, count) |
		    (count - 2) << 20 | bits;
	record[1] = event->time_ns;
	return count;
}

// Writes the spans of one thread that `event` begins with, as far as their functions have a
// string index, and returns the first other event.
static const struct event *put_calls(struct fxt_writer *writer, struct lane *lane,
				     const struct event *event, const struct event *end)
{
	struct fxt_encoder *encoder = &writer->encoder;
	const uint32_t thread = event->thread;
	const uint64_t thread_bits = fxt_thread_bits(encoder, thread);
	fxt_room(encoder, (end - event) * MOST_EDGE_WORDS);
	const uint64_t *function_bits = (const uint64_t *)encoder->function_bits->data;
	const uint32_t function_count = encoder->function_bits->len;
	const uint64_t sent = fxt_words_sent(encoder);
	uint64_t *words = encoder->words, *frame = lane->frames + lane->depth;
	uint64_t last_start_ns = lane->last_start_ns;
	size_t count = encoder->count;

	for (; event < end && event->thread == thread; event++) {
		if (event->kind == EVENT_END &&
		    G_LIKELY(!event->flags && frame[-1] > sent && event->time_ns > last_start_ns)) {
			uint64_t *record = words + (*--frame - sent);
			record[0] += TO_COMPLETE;
			record[2] = event->time_ns;
			continue;
		}
		if (G_UNLIKELY(event->kind > EVENT_END || event->id >= function_count ||
			       !function_bits[event->id]))
			break;
		uint64_t bits = thread_bits | function_bits[event->id];
		if (event->kind == EVENT_END) {
			frame -= frame > lane->frames + 1;
			count += put_edge(words + count, bits, event);
			continue;
		}
		last_start_ns = event->time_ns;
		if (G_UNLIKELY(event->flags)) {
			*frame++ = 0;
			count += put_edge(words + count, bits, event);
			continue;
		}
		__builtin_prefetch(words + count + PREFETCH_WORDS, 1);
		words[count] = fxt_event_header(FXT_BEGIN, 2) | bits;
		words[count + 1] = last_start_ns;
		words[count + 2] = FXT_FILLER;
		*frame++ = sent + count;
		count += CALL_WORDS;
	}
	encoder->count = count;
	lane->depth = frame - lane->frames;
	lane->last_start_ns = last_start_ns;
	return event;
}

// Frame 0 is a floor that is never in the buffer.
static void lane_reserve(struct lane *lane, size_t count)
{
	if (lane->depth + count < lane->capacity)
		return;
	lane->capacity = 2 * (lane->depth + count + 1);
	lane->frames = g_renew(uint64_t, lane->frames, lane->capacity);
	lane->frames[0] = 0;
	lane->depth = MAX(lane->depth, 1);
}

// Writes at least one event.
static const struct event *put_spans(struct fxt_writer *writer, const struct event *event,
				     const struct event *end)
{
	struct lane *lane = lane_of(writer, event->thread);
	end = event + MIN(end - event, EMITTER_BATCH);
	lane_reserve(lane, end - event);
	if (lane->depth == 1)
		fxt_picture_end_samples(writer->picture, event->thread, event->time_ns);
	fxt_function_bits(&writer->encoder, event->id);
	return put_calls(writer, lane, event, end);
}

// Writes at least one event.
static const struct event *put_others(struct fxt_writer *writer, const struct event *event,
				      const struct event *end)
{
	size_t count = sched_blob_put(&writer->encoder, event, end - event);
	for (size_t i = 0; i < count; i++)
		fxt_picture_add(writer->picture, &event[i]);
	if (count)
		return event + count;
	blobs_put_event(&writer->encoder, event);
	bool in_thread_order = event->kind == EVENT_SAMPLE ||
			       (event->kind == EVENT_GAP && gap_is_in_thread_order(event->id));
	if (in_thread_order && event->thread != NO_THREAD) {
		struct lane *lane = lane_of(writer, event->thread);
		lane->last_start_ns = event->time_ns;
		if (event->kind == EVENT_SAMPLE && lane->depth > 1)
			return event + 1; // Calls have the thread's track.
	}
	fxt_picture_add(writer->picture, event);
	return event + 1;
}

static bool fxt_consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct fxt_writer *writer = (struct fxt_writer *)sink;
	// What is known by now stays, should the file be cut.
	if (!writer->started)
		blobs_put_notes(&writer->encoder);
	writer->started = true;
	blobs_put_tables(&writer->encoder, &writer->tables);
	for (const struct event *event = events, *end = events + count; event < end;) {
		if (event->kind == EVENT_BEGIN || event->kind == EVENT_END)
			event = put_spans(writer, event, end);
		else
			event = put_others(writer, event, end);
		if (!fxt_send(&writer->encoder, error))
			return false;
	}
	return true;
}

static struct fxt_writer *writer_of(struct tape_deck *deck)
{
	return (struct fxt_writer *)((char *)deck - offsetof(struct fxt_writer, deck));
}

static bool lend_tape(struct tape_deck *deck, uint32_t thread, struct tape *tape)
{
	struct fxt_writer *writer = writer_of(deck);
	struct fxt_encoder *encoder = &writer->encoder;
	struct lane *lane = lane_of(writer, thread);
	// A thread's first call may have to introduce it, or to end the picture of its samples.
	if (lane->depth <= 1)
		return false;
	uint64_t thread_bits = fxt_thread_bits(encoder, thread);
	lane_reserve(lane, TAPE_MOST_EVENTS);
	fxt_room(encoder, (size_t)TAPE_MOST_EVENTS * CALL_WORDS);
	*tape = (struct tape){
		.tags = (const uint64_t *)encoder->function_bits->data,
		.tag_count = encoder->function_bits->len,
		.open_bits = fxt_event_header(FXT_BEGIN, 2) | thread_bits,
		.open_word = FXT_FILLER,
		.closing = TO_COMPLETE,
		.words = encoder->words,
		.offset = fxt_words_sent(encoder),
		.count = encoder->count,
		.open = lane->frames + lane->depth,
		.last_start_ns = lane->last_start_ns,
	};
	return true;
}

static bool take_tape_back(struct tape_deck *deck, uint32_t thread, const struct tape *tape,
			   size_t events, GError **error)
{
	struct fxt_writer *writer = writer_of(deck);
	struct lane *lane = lane_of(writer, thread);
	lane->depth = tape->open - lane->frames;
	lane->last_start_ns = tape->last_start_ns;
	writer->encoder.count = tape->count;
	return fxt_send(&writer->encoder, error);
}

static struct tape_deck *fxt_deck(struct writer *base)
{
	return &((struct fxt_writer *)base)->deck;
}

static bool fxt_finish(struct writer *base, GError **error)
{
	struct fxt_writer *writer = (struct fxt_writer *)base;
	struct fxt_encoder *encoder = &writer->encoder;
	blobs_put_tables(encoder, &writer->tables);
	fxt_picture_finish(writer->picture);
	for (uint32_t thread = 0; thread < trace_thread_count(encoder->trace); thread++) {
		blobs_put_thread(encoder, thread);
		fxt_name_thread(encoder, thread);
	}
	blobs_put_notes(encoder);
	fxt_put_blob(encoder, FXT_NAME_FINISH, NULL, 0);
	return fxt_flush(encoder, error);
}

static void fxt_free(struct writer *base)
{
	struct fxt_writer *writer = (struct fxt_writer *)base;
	fxt_picture_free(writer->picture);
	fxt_encoder_clear(&writer->encoder);
	g_array_unref(writer->lanes);
	g_free(writer);
}

static struct writer *fxt_create(struct trace *trace, struct outfile *file)
{
	struct fxt_writer *writer = g_new0(struct fxt_writer, 1);
	writer->writer = (struct writer){ { fxt_consume }, fxt_finish, fxt_free };
	writer->deck = (struct tape_deck){ lend_tape, take_tape_back };
	fxt_encoder_init(&writer->encoder, trace, file);
	writer->picture = fxt_picture_new(&writer->encoder);
	writer->lanes = g_array_new(false, true, sizeof(struct lane));
	g_array_set_clear_func(writer->lanes, lane_clear);
	return &writer->writer;
}

const struct writer_type fxt_writer = {
	.name = "fxt",
	.suffixes = { ".fxt" },
	.binary = true,
	.create = fxt_create,
	.deck = fxt_deck,
};
