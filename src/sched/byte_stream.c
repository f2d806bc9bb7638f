#include "sched/byte_stream.h"

#include <errno.h>
#include <unistd.h>

struct file_stream {
	struct byte_stream stream;
	int fd;
	uint64_t offset, left;
	uint8_t *buffer;
};

ssize_t read_at(int fd, void *data, size_t size, uint64_t offset, GError **error)
{
	size_t done = 0;
	while (done < size && offset < INT64_MAX - size) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(fd, (char *)data + done, size - done, offset + done));
		if (got < 0) {
			error_set_errno(error, "cannot read it");
			return -1;
		}
		if (!got)
			break;
		done += got;
	}
	return done;
}

static bool file_next(struct byte_stream *stream, const uint8_t **data, size_t *size,
		      GError **error)
{
	struct file_stream *file = (struct file_stream *)stream;
	size_t wanted = MIN(file->left, BYTE_STREAM_ROOM);
	if (!file->buffer)
		file->buffer = g_malloc(wanted);
	uint8_t *buffer = stream->room ?: file->buffer;
	ssize_t got = read_at(file->fd, buffer, wanted, file->offset, error);
	if (got < 0)
		return false;
	file->offset += got;
	file->left -= got;
	*data = buffer;
	*size = got;
	return true;
}

static void file_free(struct byte_stream *stream)
{
	g_free(((struct file_stream *)stream)->buffer);
	g_free(stream);
}

struct byte_stream *byte_stream_of_file(int fd, uint64_t offset, uint64_t size)
{
	struct file_stream *file = g_new(struct file_stream, 1);
	*file = (struct file_stream){
		{ .next = file_next, .free = file_free }, fd, offset, size, NULL
	};
	return &file->stream;
}

void byte_stream_free(struct byte_stream *stream)
{
	if (stream)
		stream->free(stream);
}
