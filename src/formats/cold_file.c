#include "formats/cold_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/pace.h"
#include "formats/handoff.h"

enum {
	PAGE_BYTES = 4096,
	PIECE_BYTES = (2 << 20) - 2 * COLD_FILE_MARGIN,
	SHORTEST_BYTES = 64 << 20,
	SAMPLES = 16,
	TRIAL_BYTES = 32 << 20,
	SLOW_NS_PER_BYTE = 2,
};

struct piece {
	uint8_t margin[COLD_FILE_MARGIN];
	uint8_t bytes[PIECE_BYTES];
	size_t size;
};

struct cold_file {
	struct handoff *handoff; // Gets used blocks, and gives them back filled.
	struct block block;
	uint8_t rest[COLD_FILE_MARGIN];
	// The thread's.
	int fd, direct_fd;
	uint64_t offset;
	uint64_t direct_bytes, direct_ns;
};

// The kernel answers only about a file that the user could write, and calls any other cached.
static bool is_cached(int fd, uint64_t offset)
{
	void *page =
		mmap(NULL, PAGE_BYTES, PROT_READ, MAP_SHARED, fd, offset - offset % PAGE_BYTES);
	if (page == MAP_FAILED)
		return true;
	uint8_t state = 1;
	mincore(page, PAGE_BYTES, &state);
	munmap(page, PAGE_BYTES);
	return state & 1;
}

static bool is_mostly_cached(int fd, uint64_t offset, uint64_t size)
{
	size_t count = 0;
	for (size_t i = 0; i < SAMPLES; i++)
		count += is_cached(fd, offset + (size - offset) / SAMPLES * i);
	return count > SAMPLES / 2;
}

// After a failure, and so at the odd end of the file, the ordinary way takes over.
static ssize_t read_directly(struct cold_file *file, void *data)
{
	uint64_t start_ns = clock_now_ns();
	ssize_t got = pread(file->direct_fd, data, PIECE_BYTES, file->offset);
	file->direct_bytes += PIECE_BYTES;
	file->direct_ns += clock_now_ns() - start_ns;
	if (got < 0 || (file->direct_bytes >= TRIAL_BYTES &&
			file->direct_ns > SLOW_NS_PER_BYTE * file->direct_bytes))
		fd_close(&file->direct_fd);
	return got;
}

static bool fill(void *context, void *data, size_t size, GError **error)
{
	struct cold_file *file = context;
	struct piece *piece = data;
	pace_set(PACE_PROMPT);
	piece->size = 0; // And so a new page is not paid for in the disk's time.
	ssize_t got = file->direct_fd >= 0 ? read_directly(file, piece->bytes) : -1;
	if (got < 0)
		got = TEMP_FAILURE_RETRY(pread(file->fd, piece->bytes, PIECE_BYTES, file->offset));
	if (got < 0)
		return fail_errno(error, "cannot read it");
	piece->size = got;
	file->offset += got;
	return true;
}

struct cold_file *cold_file_new(int fd, uint64_t offset, uint64_t size)
{
	if (size < offset + SHORTEST_BYTES || is_mostly_cached(fd, offset, size))
		return NULL;
	// Opened anew, since standard input shares its flags with other processes.
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	int direct_fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
	if (direct_fd < 0)
		return NULL;
	struct cold_file *file = g_new0(struct cold_file, 1);
	file->handoff = handoff_new(fill, file);
	file->fd = fd;
	file->direct_fd = direct_fd;
	file->offset = offset;
	return file;
}

void cold_file_free(struct cold_file *file)
{
	if (!file)
		return;
	handoff_free(file->handoff);
	block_clear(&file->block);
	fd_close(&file->direct_fd);
	g_free(file);
}

const uint8_t *cold_file_next(struct cold_file *file, const uint8_t *rest, size_t kept,
			      size_t *added, GError **error)
{
	memcpy(file->rest, rest, kept);
	if (!handoff_refill(file->handoff, &file->block, sizeof(struct piece), error))
		return NULL;
	struct piece *piece = file->block.data;
	*added = piece->size;
	return memcpy(piece->margin + COLD_FILE_MARGIN - kept, file->rest, kept);
}
