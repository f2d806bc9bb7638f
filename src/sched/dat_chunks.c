#include "sched/dat_chunks.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <sys/stat.h>
#include <zstd.h>

enum {
	MOST_CHUNK_BYTES = 1 << 24
};

struct block_head {
	uint32_t packed_size, size;
};

static bool unpack(enum dat_packing packing, const void *packed, size_t packed_size,
		   GByteArray *content)
{
	if (packing == DAT_ZSTD)
		return ZSTD_decompress(content->data, content->len, packed, packed_size) ==
		       content->len;
	struct libdeflate_decompressor *decompressor = libdeflate_alloc_decompressor();
	bool done = decompressor &&
		    libdeflate_zlib_decompress(decompressor, packed, packed_size, content->data,
					       content->len, NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(decompressor);
	return done;
}

bool dat_block_read(struct dat_file file, uint64_t *offset, size_t most, GByteArray *content,
		    GError **error)
{
	struct block_head head;
	g_byte_array_set_size(content, 0);
	ssize_t got = read_at(file.fd, &head, sizeof(head), *offset, error);
	if (got < (ssize_t)sizeof(head))
		return got >= 0;
	if (file.big_endian)
		head = (struct block_head){ GUINT32_FROM_BE(head.packed_size),
					    GUINT32_FROM_BE(head.size) };
	if (head.size && head.size <= most && head.packed_size <= 2 * most) {
		g_autofree void *packed = g_malloc(head.packed_size + 1);
		got = read_at(file.fd, packed, head.packed_size, *offset + sizeof(head), error);
		if (got < (ssize_t)head.packed_size)
			return got >= 0;
		g_byte_array_set_size(content, head.size);
		if (unpack(file.packing, packed, head.packed_size, content)) {
			*offset += sizeof(head) + head.packed_size;
			return true;
		}
	}
	return fail_with(error, ERROR_DAMAGED,
			 "the compressed data at byte %" PRIu64 " is damaged; copy the file again",
			 *offset);
}

struct chunks {
	struct byte_stream stream;
	struct dat_file file;
	uint64_t offset;
	uint32_t left;
	GByteArray *content;
};

static bool chunks_next(struct byte_stream *stream, const uint8_t **data, size_t *size,
			GError **error)
{
	struct chunks *chunks = (struct chunks *)stream;
	*size = 0;
	if (!chunks->left)
		return true;
	chunks->left--;
	if (!dat_block_read(chunks->file, &chunks->offset, MOST_CHUNK_BYTES, chunks->content,
			    error))
		return false;
	*data = chunks->content->data;
	*size = chunks->content->len;
	return true;
}

static void chunks_free(struct byte_stream *stream)
{
	g_byte_array_unref(((struct chunks *)stream)->content);
	g_free(stream);
}

struct byte_stream *dat_chunks_open(struct dat_file file, uint64_t offset, uint64_t *size)
{
	struct chunks *chunks = g_new(struct chunks, 1);
	*chunks = (struct chunks){ { .next = chunks_next, .free = chunks_free },
				   file,
				   offset + sizeof(uint32_t),
				   0,
				   g_byte_array_new() };
	struct stat status;
	bool whole = fstat(file.fd, &status) == 0 && offset <= (uint64_t)status.st_size &&
		     *size <= status.st_size - offset;
	read_at(file.fd, &chunks->left, sizeof(chunks->left), offset, NULL);
	if (file.big_endian)
		chunks->left = GUINT32_FROM_BE(chunks->left);
	*size = whole ? 0 : UINT64_MAX;
	return &chunks->stream;
}
