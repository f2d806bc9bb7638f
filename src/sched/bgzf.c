#include "sched/bgzf.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <zlib.h>

#include "base/cursor.h"
#include "sched/record_deflate.h"

enum {
	MEMBER_BYTES = BYTE_STREAM_ROOM, // The most, packed or not.
	CONTENT_BYTES = 15 * 4096, // Fits a member even if it does not shrink.
	HEAD_BYTES = 18,
	TAIL_BYTES = 8,
	LEVEL = 1,
};

// A gzip header with the extra field "BC". The member's size, less one, follows.
static const uint8_t head[HEAD_BYTES - 2] = { 0x1f, 0x8b, 8, 4, 0,   0,	  0, 0,
					      0,    0xff, 6, 0, 'B', 'C', 2, 0 };

struct bgzf_packer {
	struct outfile *file;
	struct libdeflate_compressor *compressor;
	size_t gathered;
	uint8_t content[CONTENT_BYTES];
	uint8_t member[MEMBER_BYTES];
};

struct bgzf_packer *bgzf_packer_new(struct outfile *file)
{
	struct bgzf_packer *packer = g_new0(struct bgzf_packer, 1);
	packer->file = file;
	packer->compressor = libdeflate_alloc_compressor(LEVEL);
	if (!packer->compressor)
		g_error("out of memory");
	return packer;
}

void bgzf_packer_free(struct bgzf_packer *packer)
{
	if (packer)
		libdeflate_free_compressor(packer->compressor);
	g_free(packer);
}

static bool write_member(struct bgzf_packer *packer, GError **error)
{
	// What is not pages, or hardly repeats, is left to the general compressor.
	size_t size = record_deflate(packer->content, packer->gathered, packer->member + HEAD_BYTES,
				     packer->gathered / 3);
	if (!size)
		size = libdeflate_deflate_compress(packer->compressor, packer->content,
						   packer->gathered, packer->member + HEAD_BYTES,
						   MEMBER_BYTES - HEAD_BYTES - TAIL_BYTES);
	g_assert(size);
	uint32_t tail[] = { libdeflate_crc32(0, packer->content, packer->gathered),
			    packer->gathered };
	uint16_t last_byte = HEAD_BYTES + size + TAIL_BYTES - 1;
	memcpy(packer->member, head, sizeof(head));
	memcpy(packer->member + sizeof(head), &last_byte, sizeof(last_byte));
	memcpy(packer->member + HEAD_BYTES + size, tail, sizeof(tail));
	packer->gathered = 0;
	return outfile_write(packer->file, packer->member, last_byte + 1, error);
}

bool bgzf_packer_write(struct bgzf_packer *packer, const void *data, size_t size, GError **error)
{
	for (size_t done = 0; done < size;) {
		size_t piece = MIN(size - done, CONTENT_BYTES - packer->gathered);
		memcpy(packer->content + packer->gathered, (const char *)data + done, piece);
		packer->gathered += piece;
		done += piece;
		if (packer->gathered == CONTENT_BYTES && !write_member(packer, error))
			return false;
	}
	return true;
}

bool bgzf_packer_finish(struct bgzf_packer *packer, GError **error)
{
	// An empty member marks the end.
	return (!packer->gathered || write_member(packer, error)) && write_member(packer, error);
}

// 0 if these bytes do not begin a member.
static size_t member_size(const uint8_t bytes[HEAD_BYTES])
{
	size_t size = (bytes[HEAD_BYTES - 2] | bytes[HEAD_BYTES - 1] << 8) + 1;
	bool fits = memcmp(bytes, head, 4) == 0 && memcmp(bytes + 10, head + 10, 6) == 0;
	return fits && size >= HEAD_BYTES + TAIL_BYTES ? size : 0;
}

// One read a member: the size of its content lies just before the next member's head.
void bgzf_seek(int fd, struct bgzf_place *place, uint64_t offset)
{
	uint8_t bytes[sizeof(uint32_t) + HEAD_BYTES];
	uint8_t *next_head = bytes + sizeof(uint32_t);
	bool has_head = read_at(fd, next_head, HEAD_BYTES, place->stored, NULL) == HEAD_BYTES;
	for (size_t size; has_head && (size = member_size(next_head));) {
		uint32_t content_size;
		ssize_t got = read_at(fd, bytes, sizeof(bytes),
				      place->stored + size - sizeof(content_size), NULL);
		memcpy(&content_size, bytes, sizeof(content_size));
		if (got < (ssize_t)sizeof(content_size) || place->content + content_size > offset)
			return;
		place->stored += size;
		place->content += content_size;
		has_head = got == sizeof(bytes);
	}
}

bool bgzf_is(int fd)
{
	uint8_t bytes[HEAD_BYTES];
	return read_at(fd, bytes, HEAD_BYTES, 0, NULL) == HEAD_BYTES && member_size(bytes);
}

struct member_stream {
	struct byte_stream stream;
	int fd;
	struct bgzf_place place;
	uint64_t offset, left;
	struct libdeflate_decompressor *decompressor;
	uint8_t *content;
	uint8_t head[HEAD_BYTES];
	bool has_head;
};

// As much of the content as the beginning of a member holds.
static size_t unpack_cut_member(uint8_t *bytes, size_t size, uint8_t *content)
{
	z_stream stream = {
		.next_in = bytes, .avail_in = size, .next_out = content, .avail_out = MEMBER_BYTES
	};
	if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK)
		return 0;
	int status = inflate(&stream, Z_SYNC_FLUSH);
	inflateEnd(&stream);
	return status == Z_OK ? MEMBER_BYTES - stream.avail_out : 0;
}

// Leaves `*size` alone at the end of the file.
static bool read_member(struct member_stream *members, uint8_t *content, ssize_t *size,
			GError **error)
{
	uint64_t at = members->place.stored;
	if (!members->has_head &&
	    read_at(members->fd, members->head, HEAD_BYTES, at, NULL) < HEAD_BYTES)
		return true;
	size_t stored = member_size(members->head), content_size;
	uint8_t bytes[MEMBER_BYTES + HEAD_BYTES];
	ssize_t got = read_at(members->fd, bytes, stored + HEAD_BYTES, at, error);
	if (got < 0)
		return false;
	if (got < (ssize_t)stored)
		content_size = unpack_cut_member(bytes, got, content);
	else if (libdeflate_gzip_decompress(members->decompressor, bytes, stored, content,
					    MEMBER_BYTES, &content_size) != LIBDEFLATE_SUCCESS)
		return fail_with(error, ERROR_DAMAGED,
				 "the compressed data at byte %" PRIu64
				 " is damaged; copy the file again",
				 at);
	members->has_head = (size_t)got == stored + HEAD_BYTES;
	if (members->has_head)
		memcpy(members->head, bytes + stored, HEAD_BYTES);
	members->place.stored += stored;
	members->place.content += content_size;
	*size = content_size;
	return true;
}

static bool members_next(struct byte_stream *stream, const uint8_t **data, size_t *size,
			 GError **error)
{
	struct member_stream *members = (struct member_stream *)stream;
	if (!members->content) {
		members->content = g_malloc(MEMBER_BYTES);
		members->decompressor = libdeflate_alloc_decompressor();
		if (!members->decompressor)
			g_error("out of memory");
	}
	uint8_t *content = stream->room ?: members->content;
	for (*size = 0; members->left && !*size;) {
		ssize_t content_size = -1;
		if (!read_member(members, content, &content_size, error))
			return false;
		if (content_size < 0)
			break;
		if (members->place.content > members->offset) {
			size_t fresh = members->place.content - members->offset;
			*data = content + content_size - fresh;
			*size = MIN(fresh, members->left);
		}
	}
	members->offset += *size;
	members->left -= *size;
	return true;
}

static void members_free(struct byte_stream *stream)
{
	struct member_stream *members = (struct member_stream *)stream;
	libdeflate_free_decompressor(members->decompressor);
	g_free(members->content);
	g_free(members);
}

struct byte_stream *bgzf_stream(int fd, struct bgzf_place place, uint64_t offset, uint64_t size)
{
	struct member_stream *members = g_new(struct member_stream, 1);
	*members = (struct member_stream){ .stream = { .next = members_next, .free = members_free },
					   .fd = fd,
					   .place = place,
					   .offset = offset,
					   .left = size };
	return &members->stream;
}
