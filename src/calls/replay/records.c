#include "calls/replay/records.h"

#include <errno.h>
#include <unistd.h>

enum {
	// Small enough to stay in the second-level cache between the read and the decoding.
	READ_BYTES = 1 << 17,
	// Reading ahead pays for small records only: what follows a large one would be moved.
	AHEAD_BYTES = 4096,
};

struct records {
	int fd;
	struct conduit *stream;
	size_t lent; // Bytes of the stream that the caller has in place.
	const char *name;
	uint8_t *buffer; // For a file, and for a record that is larger than the stream's own.
	size_t capacity, start, end;
	bool past_magic;
};

struct records *records_of_file(int fd, const char *name)
{
	struct records *records = g_new(struct records, 1);
	*records = (struct records){ .fd = fd, .name = name };
	return records;
}

struct records *records_of_stream(struct conduit *stream, const char *name)
{
	struct records *records = records_of_file(-1, name);
	records->stream = stream;
	return records;
}

void records_free(struct records *records)
{
	if (!records)
		return;
	g_free(records->buffer);
	g_free(records);
}

// Adds to the buffer, on the way to `size` bytes. Returns how many, as read() does.
static ssize_t read_more(struct records *records, size_t size)
{
	uint8_t *room = records->buffer + records->end;
	if (!records->stream)
		return TEMP_FAILURE_RETRY(
			read(records->fd, room,
			     MIN(size + AHEAD_BYTES, records->capacity) - records->end));
	size_t count;
	const void *bytes = conduit_peek(records->stream, 1, &count);
	count = MIN(count, size - records->end);
	memcpy(room, bytes, count);
	conduit_skip(records->stream, count);
	return count;
}

static const void *take_copy(struct records *records, size_t size, GError **error)
{
	if (records->end - records->start < size) {
		if (records->start)
			memmove(records->buffer, records->buffer + records->start,
				records->end - records->start);
		records->end -= records->start;
		records->start = 0;
		if (records->capacity < MAX(size, READ_BYTES)) {
			records->capacity = MAX(size, READ_BYTES);
			records->buffer = g_realloc(records->buffer, records->capacity);
		}
	}
	while (records->end - records->start < size) {
		ssize_t count = read_more(records, size);
		if (count < 0)
			error_set_errno(error, "cannot read %s", records->name);
		if (count <= 0)
			return NULL;
		records->end += count;
	}
	records->start += size;
	return records->buffer + records->start - size;
}

// The next `size` bytes, or NULL at the end or with an error.
static const void *take(struct records *records, size_t size, GError **error)
{
	if (records->stream)
		conduit_skip(records->stream, records->lent);
	records->lent = 0;
	if (!records->stream || size > CONDUIT_BYTES)
		return take_copy(records, size, error);
	size_t count;
	const void *bytes = conduit_peek(records->stream, size, &count);
	if (count < size)
		return NULL;
	records->lent = size;
	return bytes;
}

static bool check_magic(const struct records *records, const char *magic, GError **error)
{
	size_t length = strlen(JOURNAL_MAGIC);
	if (memcmp(magic, JOURNAL_MAGIC, length) == 0)
		return true;
	char version = magic[length - 1];
	if (memcmp(magic, JOURNAL_MAGIC, length - 1) == 0 && g_ascii_isdigit(version) &&
	    version > JOURNAL_MAGIC[length - 1])
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s is from a later release (layout %c); decode it with that one",
				 records->name, version);
	return fail_with(error, ERROR_DAMAGED, "%s is not a recording of calls", records->name);
}

bool records_next(struct records *records, uint32_t *type, struct cursor *payload, GError **error)
{
	g_autoptr(GError) problem = NULL;
	*type = 0;
	if (!records->past_magic) {
		const char *magic = take(records, strlen(JOURNAL_MAGIC), &problem);
		if (magic && !check_magic(records, magic, error))
			return false;
		records->past_magic = magic != NULL;
	}
	const struct journal_header *found =
		records->past_magic ? take(records, sizeof(*found), &problem) : NULL;
	struct journal_header header = found ? *found : (struct journal_header){ 0 };
	// A file that was being written when the machine stopped may end in anything.
	if (header.type && header.size <= JOURNAL_LARGEST_PAYLOAD) {
		const void *bytes = take(records, header.size + -header.size % 8, &problem);
		*payload = cursor_over(bytes, bytes ? header.size : 0, records->name);
		*type = bytes ? header.type : 0;
	}
	if (problem)
		g_propagate_error(error, g_error_copy(problem));
	return !problem;
}
