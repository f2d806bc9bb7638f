#include "formats/infile.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "formats/cold_file.h"
#include "formats/outfile.h"
#include "formats/unpack.h"

enum {
	BUFFER_BYTES = 2 * INFILE_WINDOW,
	PACKED_BYTES = 1 << 16,
	LONG_READ_BYTES = 1 << 20, // Whoever comes this far is not just looking at the start.
	PROGRESS_STEP = 1 << 22,
};

G_STATIC_ASSERT((int)INFILE_WINDOW <= COLD_FILE_MARGIN);

struct infile {
	int fd;
	bool seekable;
	uint64_t stored_size, stored_at, reported_at;
	struct progress *progress;

	struct unpacker *unpacker; // NULL for plain content.
	struct cursor packed;
	bool ended, cut;

	struct cold_file *cold;
	bool considered_cold;

	const uint8_t *bytes; // `buffer`, or the cold file's piece.
	size_t at, end; // The part of them that is still to be read.
	uint64_t offset;

	void *map;
	uint8_t packed_buffer[PACKED_BYTES];
	uint8_t buffer[BUFFER_BYTES];
};

void infile_report(const struct infile *file, uint64_t done, uint64_t total)
{
	if (file->progress)
		file->progress->update(file->progress, done, total);
}

static void count_stored(struct infile *file, size_t size)
{
	file->stored_at += size;
	if (file->stored_at - file->reported_at >= PROGRESS_STEP) {
		file->reported_at = file->stored_at;
		infile_report(file, file->stored_at, file->stored_size);
	}
}

static ssize_t read_stored(struct infile *file, void *data, size_t size, GError **error)
{
	ssize_t got =
		TEMP_FAILURE_RETRY(file->seekable ? pread(file->fd, data, size, file->stored_at) :
						    read(file->fd, data, size));
	if (got < 0) {
		error_set_errno(error, "cannot read it");
		return -1;
	}
	count_stored(file, got);
	return got;
}

static ssize_t read_unpacked(struct infile *file, uint8_t *data, size_t size, GError **error)
{
	for (;;) {
		ssize_t got = unpacker_run(file->unpacker, &file->packed, data, size, error);
		if (got)
			return got;
		if (cursor_left(&file->packed))
			continue;
		got = read_stored(file, file->packed_buffer, PACKED_BYTES, error);
		if (got <= 0) {
			file->cut = !unpacker_is_complete(file->unpacker);
			return got;
		}
		file->packed = cursor_over(file->packed_buffer, got, "compressed data");
	}
}

// Starts on the stored bytes, and sees whether they are compressed.
static bool infile_start(struct infile *file, GError **error)
{
	g_clear_pointer(&file->unpacker, unpacker_free);
	file->stored_at = file->reported_at = file->offset = file->at = file->end = 0;
	g_clear_pointer(&file->cold, cold_file_free);
	file->bytes = file->buffer;
	file->ended = file->considered_cold = false;
	size_t size;
	const uint8_t *head = infile_peek(file, UNPACK_MAGIC_BYTES, &size, error);
	if (!head)
		return false;
	file->unpacker = unpacker_new(head, size);
	if (file->unpacker) {
		memcpy(file->packed_buffer, head, size);
		file->packed = cursor_over(file->packed_buffer, size, "compressed data");
		file->end = 0;
	}
	return true;
}

// Replaces the stored file by a temporary one that holds the unpacked content.
static bool infile_spool(struct infile *file, GError **error)
{
	g_auto(scoped_fd) fd = scratch_file(error);
	if (fd < 0)
		return false;
	g_autoptr(outfile_t) copy =
		outfile_over(fd, "a temporary file in TMPDIR", COMPRESSION_NONE, error);
	if (!copy)
		return false;
	for (size_t size = 1; size; infile_skip(file, size)) {
		const uint8_t *data = infile_peek(file, 1, &size, error);
		if (!data || !outfile_write(copy, data, size, error))
			return false;
	}
	if (!outfile_commit(copy, error))
		return false;
	g_clear_pointer(&file->cold, cold_file_free);
	close(file->fd);
	file->fd = g_steal_fd(&fd);
	file->seekable = true;
	file->stored_size = file->offset;
	return infile_start(file, error);
}

struct infile *infile_open(const char *path, bool repeat, struct progress *progress, GError **error)
{
	bool is_stdin = g_str_equal(path, "-");
	const char *name = is_stdin ? "standard input" : path;
	g_autoptr(infile_t) file = g_new0(struct infile, 1);
	file->progress = progress;
	file->fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3) :
			      open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;
	if (file->fd < 0 || fstat(file->fd, &status) != 0) {
		error_set_errno(error, "cannot open %s", name);
		return NULL;
	}
	if (isatty(file->fd)) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "%s is a terminal; name a trace file, or pipe one in", name);
		return NULL;
	}
	file->seekable = S_ISREG(status.st_mode) && lseek(file->fd, 0, SEEK_CUR) == 0;
	file->stored_size = file->seekable ? status.st_size : 0;
	if (!infile_start(file, error) ||
	    (repeat && !file->seekable && !infile_spool(file, error))) {
		g_prefix_error(error, "%s: ", name);
		return NULL;
	}
	return g_steal_pointer(&file);
}

void infile_free(struct infile *file)
{
	if (!file)
		return;
	if (file->map)
		munmap(file->map, file->stored_size);
	cold_file_free(file->cold);
	fd_close(&file->fd);
	unpacker_free(file->unpacker);
	g_free(file);
}

static bool fill_buffer(struct infile *file, size_t wanted, GError **error)
{
	memmove(file->buffer, file->buffer + file->at, file->end - file->at);
	file->end -= file->at;
	file->at = 0;
	while (file->end < wanted && !file->ended) {
		uint8_t *room = file->buffer + file->end;
		// The first bytes may turn out to belong in `packed_buffer`.
		size_t most = file->stored_at < UNPACK_MAGIC_BYTES ? PACKED_BYTES - file->end :
								     INFILE_WINDOW;
		ssize_t got = file->unpacker ? read_unpacked(file, room, most, error) :
					       read_stored(file, room, most, error);
		if (got < 0)
			return false;
		file->end += got;
		file->ended = got == 0;
	}
	return true;
}

static bool take_cold_piece(struct infile *file, GError **error)
{
	size_t kept = file->end - file->at, added;
	const uint8_t *bytes =
		cold_file_next(file->cold, file->bytes + file->at, kept, &added, error);
	if (!bytes)
		return false;
	file->bytes = bytes;
	file->at = 0;
	file->end = kept + added;
	file->ended = !added;
	count_stored(file, added);
	return true;
}

const uint8_t *infile_peek(struct infile *file, size_t wanted, size_t *size, GError **error)
{
	g_assert(wanted <= INFILE_WINDOW);
	if (!file->considered_cold && file->stored_at >= LONG_READ_BYTES && !file->unpacker) {
		file->considered_cold = true;
		file->cold = cold_file_new(file->fd, file->stored_at, file->stored_size);
	}
	while (file->end - file->at < wanted && !file->ended)
		if (!(file->cold ? take_cold_piece(file, error) : fill_buffer(file, wanted, error)))
			return NULL;
	*size = file->end - file->at;
	return file->bytes + file->at;
}

void infile_skip(struct infile *file, size_t size)
{
	g_assert(size <= file->end - file->at);
	file->at += size;
	file->offset += size;
}

uint64_t infile_offset(const struct infile *file)
{
	return file->offset;
}

bool infile_rewind(struct infile *file, GError **error)
{
	if (!file->offset)
		return true;
	if (!file->seekable)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "a pipe cannot be read twice; save it to a file first");
	return infile_start(file, error);
}

bool infile_is_cut(const struct infile *file)
{
	return file->cut;
}

int infile_stored_fd(const struct infile *file)
{
	return file->seekable ? file->fd : -1;
}

int infile_fd(struct infile *file, GError **error)
{
	if ((file->unpacker || !file->seekable) &&
	    !(infile_rewind(file, error) && infile_spool(file, error)))
		return -1;
	lseek(file->fd, 0, SEEK_SET);
	return file->fd;
}

const uint8_t *infile_map(struct infile *file, size_t *size, GError **error)
{
	if (infile_fd(file, error) < 0)
		return NULL;
	*size = file->stored_size;
	if (!file->map && *size) {
		void *map = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file->fd, 0);
		if (map == MAP_FAILED) {
			error_set_errno(error, "cannot map it into memory");
			return NULL;
		}
		file->map = map;
	}
	return file->map ? file->map : file->buffer;
}
