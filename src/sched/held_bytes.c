#include "sched/held_bytes.h"

#include <string.h>
#include <zstd.h>

#define PLAIN_BYTES (UINT64_C(16) << 20)
#define MOST_BYTES (UINT64_C(1) << 30)
#define MOST_CONTENT_BYTES (UINT64_C(16) << 30)

struct piece {
	size_t size, packed_size; // The second is 0 for a plain piece.
	uint8_t data[];
};

struct held_bytes {
	struct byte_stream stream;
	GQueue pieces;
	void *current;
};

static bool held_next(struct byte_stream *stream, const uint8_t **data, size_t *size,
		      GError **error)
{
	struct held_bytes *held = (struct held_bytes *)stream;
	struct piece *piece = g_queue_pop_head(&held->pieces);
	g_free(held->current);
	held->current = piece;
	*size = piece ? piece->size : 0;
	*data = piece ? piece->data : NULL;
	if (piece && piece->packed_size) {
		*data = held->current = g_malloc(piece->size);
		ZSTD_decompress(held->current, piece->size, piece->data, piece->packed_size);
		g_free(piece);
	}
	return true;
}

static void held_free(struct byte_stream *stream)
{
	struct held_bytes *held = (struct held_bytes *)stream;
	g_queue_clear_full(&held->pieces, g_free);
	g_free(held->current);
	g_free(held);
}

struct byte_stream *held_bytes_new(void)
{
	struct held_bytes *held = g_new0(struct held_bytes, 1);
	held->stream = (struct byte_stream){ .next = held_next, .free = held_free };
	return &held->stream;
}

bool held_bytes_add(struct byte_stream *stream, const void *data, size_t size,
		    struct held_total *total, GError **error)
{
	total->content_bytes += size;
	if (total->bytes > MOST_BYTES || total->content_bytes > MOST_CONTENT_BYTES)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"its events come to more than 16G, or need more than 1G of memory; gunzip it to a plain tar file, which is read in place");
	if (!size)
		return true;
	struct piece *piece = g_malloc(sizeof(*piece) + size);
	size_t packed_size =
		total->bytes < PLAIN_BYTES ? 0 : ZSTD_compress(piece->data, size, data, size, 1);
	*piece = (struct piece){ size, ZSTD_isError(packed_size) ? 0 : packed_size };
	if (piece->packed_size) {
		struct piece *roomy = piece;
		piece = g_memdup2(roomy, sizeof(*piece) + packed_size);
		g_free(roomy);
	} else {
		memcpy(piece->data, data, size);
	}
	total->bytes += sizeof(*piece) + sizeof(GList) + (piece->packed_size ?: size);
	g_queue_push_tail(&((struct held_bytes *)stream)->pieces, piece);
	return true;
}
