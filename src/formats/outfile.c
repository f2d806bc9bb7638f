#include "formats/outfile.h"

#include <stdint.h>
#include <string.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "formats/destination.h"

enum {
	BUFFER_BYTES = 1 << 16,
	// Higher levels take several times as long on a trace, to save about a tenth.
	GZIP_LEVEL = 1,
	ZSTD_LEVEL = 1,
};

// How far a compressor must go with the bytes that it holds.
enum push {
	PUSH_SOME,
	PUSH_ALL,
	PUSH_END,
};

struct outfile {
	struct destination destination;
	enum compression compression;
	z_stream gzip;
	ZSTD_CStream *zstd;
	size_t gathered;
	uint8_t buffer[BUFFER_BYTES];
	uint8_t packed[BUFFER_BYTES];
};

enum compression compression_of_path(const char *path)
{
	if (g_str_has_suffix(path, ".gz") || g_str_has_suffix(path, ".tgz"))
		return COMPRESSION_GZIP;
	return g_str_has_suffix(path, ".zst") ? COMPRESSION_ZSTD : COMPRESSION_NONE;
}

static struct outfile *outfile_new(enum compression compression)
{
	struct outfile *file = g_new0(struct outfile, 1);
	file->compression = compression;
	if (compression == COMPRESSION_GZIP &&
	    deflateInit2(&file->gzip, GZIP_LEVEL, Z_DEFLATED, MAX_WBITS + 16, 8,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		g_error("out of memory");
	if (compression == COMPRESSION_ZSTD) {
		file->zstd = ZSTD_createCStream();
		if (!file->zstd)
			g_error("out of memory");
		ZSTD_CCtx_setParameter(file->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
		ZSTD_CCtx_setParameter(file->zstd, ZSTD_c_checksumFlag, 1);
	}
	return file;
}

struct outfile *outfile_open(const char *path, enum compression compression, GError **error)
{
	g_autoptr(outfile_t) file = outfile_new(compression);
	return destination_open(&file->destination, path, error) ? g_steal_pointer(&file) : NULL;
}

struct outfile *outfile_over(int fd, const char *name, enum compression compression, GError **error)
{
	g_autoptr(outfile_t) file = outfile_new(compression);
	return destination_over(&file->destination, fd, name, error) ? g_steal_pointer(&file) :
								       NULL;
}

void outfile_free(struct outfile *file)
{
	if (!file)
		return;
	if (file->compression == COMPRESSION_GZIP)
		deflateEnd(&file->gzip);
	ZSTD_freeCStream(file->zstd);
	destination_clear(&file->destination);
	g_free(file);
}

static bool send_gzip(struct outfile *file, const uint8_t *data, size_t size, enum push push,
		      GError **error)
{
	static const int modes[] = { Z_NO_FLUSH, Z_SYNC_FLUSH, Z_FINISH };
	z_stream *stream = &file->gzip;
	stream->next_in = data;
	do {
		size_t piece = MIN(size, UINT_MAX);
		stream->avail_in = piece;
		stream->next_out = file->packed;
		stream->avail_out = BUFFER_BYTES;
		deflate(stream, modes[push]);
		size -= piece - stream->avail_in;
		if (!destination_write(&file->destination, file->packed,
				       BUFFER_BYTES - stream->avail_out, error))
			return false;
	} while (size || !stream->avail_out);
	return true;
}

static bool send_zstd(struct outfile *file, const uint8_t *data, size_t size, enum push push,
		      GError **error)
{
	static const ZSTD_EndDirective modes[] = { ZSTD_e_continue, ZSTD_e_flush, ZSTD_e_end };
	ZSTD_inBuffer from = { data, size, 0 };
	size_t held;
	do {
		ZSTD_outBuffer to = { file->packed, BUFFER_BYTES, 0 };
		held = ZSTD_compressStream2(file->zstd, &to, &from, modes[push]);
		if (ZSTD_isError(held))
			return fail_with(error, ERROR_FAILED, "cannot compress %s: %s",
					 outfile_name(file), ZSTD_getErrorName(held));
		if (!destination_write(&file->destination, file->packed, to.pos, error))
			return false;
	} while (from.pos < size || (push != PUSH_SOME && held));
	return true;
}

static bool send_bytes(struct outfile *file, const uint8_t *data, size_t size, enum push push,
		       GError **error)
{
	if (file->compression == COMPRESSION_GZIP)
		return send_gzip(file, data, size, push, error);
	if (file->compression == COMPRESSION_ZSTD)
		return send_zstd(file, data, size, push, error);
	return !size || destination_write(&file->destination, data, size, error);
}

static bool send_gathered(struct outfile *file, enum push push, GError **error)
{
	size_t size = file->gathered;
	file->gathered = 0;
	return send_bytes(file, file->buffer, size, push, error);
}

bool outfile_write(struct outfile *file, const void *data, size_t size, GError **error)
{
	if (size > BUFFER_BYTES - file->gathered && !send_gathered(file, PUSH_SOME, error))
		return false;
	if (size > BUFFER_BYTES)
		return send_bytes(file, data, size, PUSH_SOME, error);
	if (size)
		memcpy(file->buffer + file->gathered, data, size);
	file->gathered += size;
	return true;
}

bool outfile_flush(struct outfile *file, GError **error)
{
	return send_gathered(file, PUSH_ALL, error);
}

bool outfile_publish(struct outfile *file, GError **error)
{
	return destination_publish(&file->destination, error);
}

bool outfile_commit(struct outfile *file, GError **error)
{
	return send_gathered(file, PUSH_END, error) && outfile_publish(file, error);
}

const char *outfile_name(const struct outfile *file)
{
	return file->destination.name;
}

bool outfile_is_own(const struct outfile *file)
{
	return file->compression == COMPRESSION_NONE && file->destination.base_name;
}

bool outfile_is_terminal(const struct outfile *file)
{
	return isatty(file->destination.fd);
}
