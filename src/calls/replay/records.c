#include "calls/replay/records.h"

#include <errno.h>
#include <unistd.h>

// Small enough to stay in the second-level cache between the read and the decoding.
enum {
	READ_BYTES = 1 << 17
};

struct records {
	int fd;
	const char *name;
	uint8_t *buffer;
	size_t capacity, start, end;
	bool past_magic;
};

struct records *records_new(int fd, const char *name)
{
	struct records *records = g_new(struct records, 1);
	*records = (struct records){ .fd = fd, .name = name };
	return records;
}

void records_free(struct records *records)
{
	if (!records)
		return;
	g_free(records->buffer);
	g_free(records);
}

// The next `size` bytes, or NULL at the end or with an error.
static const void *take(struct records *records, size_t size, GError **error)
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
		// Reading ahead pays for small records only: what follows a large one would be
		// moved.
		size_t wanted = MIN(size + 4096, records->capacity) - records->end;
		ssize_t count = read(records->fd, records->buffer + records->end, wanted);
		if (count < 0 && errno == EINTR)
			continue;
		if (count < 0)
			error_set_errno(error, "cannot read %s", records->name);
		if (count <= 0)
			return NULL;
		records->end += count;
	}
	records->start += size;
	return records->buffer + records->start - size;
}

static bool check_magic(const struct records *records, const char *magic, GError **error)
{
	size_t length = strlen(JOURNAL_MAGIC);
	if (memcmp(magic, JOURNAL_MAGIC, length) == 0)
		return true;
	if (memcmp(magic, JOURNAL_MAGIC, length - 1) == 0)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s is from a later rearview; use that to decode it",
				 records->name);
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
