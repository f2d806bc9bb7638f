#include "sched/read_ahead.h"

#include <string.h>

#include "formats/handoff.h"

enum {
	DIRECT_BYTES = 1 << 20,
	FILLING_BYTES = (1 << 19) - sizeof(size_t), // Enough to be worth waking a thread for.
};

struct filling {
	uint8_t bytes[FILLING_BYTES];
	size_t size;
};

struct read_ahead {
	struct byte_stream stream;
	struct byte_stream *source;
	unsigned *threads_left;
	uint64_t direct_bytes;
	struct handoff *handoff; // Gets empty blocks, and gives them back filled.
	struct block block; // The user's.
	// The thread's: what is left of the source's last piece.
	const uint8_t *rest;
	size_t rest_size;
	bool ended;
};

static bool fill(void *context, void *data, size_t size, GError **error)
{
	struct read_ahead *ahead = context;
	struct filling *filling = data;
	for (filling->size = 0;
	     filling->size <= FILLING_BYTES - BYTE_STREAM_ROOM && !ahead->ended;) {
		uint8_t *room = ahead->source->room = filling->bytes + filling->size;
		if (!ahead->rest_size &&
		    !ahead->source->next(ahead->source, &ahead->rest, &ahead->rest_size, error))
			return false;
		ahead->ended = !ahead->rest_size;
		if (ahead->ended)
			break;
		size_t taken = MIN(ahead->rest_size, BYTE_STREAM_ROOM);
		if (ahead->rest != room)
			memmove(room, ahead->rest, taken);
		filling->size += taken;
		ahead->rest += taken;
		ahead->rest_size -= taken;
	}
	return true;
}

static bool ahead_next(struct byte_stream *stream, const uint8_t **data, size_t *size,
		       GError **error)
{
	struct read_ahead *ahead = (struct read_ahead *)stream;
	if (!ahead->handoff && (ahead->direct_bytes < DIRECT_BYTES || !*ahead->threads_left)) {
		if (!ahead->source->next(ahead->source, data, size, error))
			return false;
		ahead->direct_bytes += *size;
		return true;
	}
	if (!ahead->handoff) {
		--*ahead->threads_left;
		ahead->handoff = handoff_new(fill, ahead);
	}
	if (!handoff_refill(ahead->handoff, &ahead->block, sizeof(struct filling), error))
		return false;
	const struct filling *filling = ahead->block.data;
	*data = filling->bytes;
	*size = filling->size;
	return true;
}

static void ahead_free(struct byte_stream *stream)
{
	struct read_ahead *ahead = (struct read_ahead *)stream;
	handoff_free(ahead->handoff);
	ahead->source->room = NULL;
	block_clear(&ahead->block);
	g_free(ahead);
}

struct byte_stream *read_ahead_new(struct byte_stream *source, unsigned *threads_left)
{
	struct read_ahead *ahead = g_new(struct read_ahead, 1);
	*ahead = (struct read_ahead){ .stream = { .next = ahead_next, .free = ahead_free },
				      .source = source,
				      .threads_left = threads_left };
	return &ahead->stream;
}
