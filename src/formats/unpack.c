#include "formats/unpack.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

struct unpacker {
	ZSTD_DStream *zstd; // NULL for gzip.
	z_stream gzip;
	bool complete;
};

struct unpacker *unpacker_new(const uint8_t *head, size_t size)
{
	struct cursor c = cursor_over(head, size, "magic number");
	uint32_t magic = cursor_u32(&c);
	bool is_zstd = magic == ZSTD_MAGICNUMBER ||
		       (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
	if (!is_zstd && (magic & 0xffffff) != 0x088b1f)
		return NULL;
	struct unpacker *unpacker = g_new0(struct unpacker, 1);
	if (is_zstd ? !(unpacker->zstd = ZSTD_createDStream()) :
		      inflateInit2(&unpacker->gzip, MAX_WBITS + 16) != Z_OK)
		g_error("out of memory");
	return unpacker;
}

void unpacker_free(struct unpacker *unpacker)
{
	if (!unpacker)
		return;
	if (unpacker->zstd)
		ZSTD_freeDStream(unpacker->zstd);
	else
		inflateEnd(&unpacker->gzip);
	g_free(unpacker);
}

static ssize_t damaged(const char *kind, const char *reason, GError **error)
{
	g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED,
		    "the %s data is damaged (%s); copy the file again", kind, reason);
	return -1;
}

static ssize_t run_zstd(struct unpacker *unpacker, struct cursor *packed, uint8_t *out, size_t room,
			GError **error)
{
	ZSTD_inBuffer from = { packed->data, packed->size, packed->at };
	ZSTD_outBuffer to = { out, room, 0 };
	size_t result = ZSTD_decompressStream(unpacker->zstd, &to, &from);
	if (ZSTD_isError(result))
		return damaged("zstd", ZSTD_getErrorName(result), error);
	packed->at = from.pos;
	unpacker->complete = result == 0;
	return to.pos;
}

static ssize_t run_gzip(struct unpacker *unpacker, struct cursor *packed, uint8_t *out, size_t room,
			GError **error)
{
	z_stream *stream = &unpacker->gzip;
	if (unpacker->complete && !packed->data[packed->at]) {
		packed->at++; // tar pads a member with zeroes.
		return 0;
	}
	if (unpacker->complete)
		inflateReset(stream);
	stream->next_in = packed->data + packed->at;
	stream->avail_in = cursor_left(packed);
	stream->next_out = out;
	stream->avail_out = room;
	int result = inflate(stream, Z_NO_FLUSH);
	if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
		return damaged("gzip", stream->msg ? stream->msg : zError(result), error);
	packed->at = packed->size - stream->avail_in;
	unpacker->complete = result == Z_STREAM_END;
	return room - stream->avail_out;
}

ssize_t unpacker_run(struct unpacker *unpacker, struct cursor *packed, uint8_t *out, size_t room,
		     GError **error)
{
	if (unpacker->complete && !cursor_left(packed))
		return 0;
	return (unpacker->zstd ? run_zstd : run_gzip)(unpacker, packed, out, room, error);
}

bool unpacker_is_complete(const struct unpacker *unpacker)
{
	return unpacker->complete;
}
