#include "formats/bypass.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"

enum {
	ALIGNMENT = 4096,
	SMALLEST_BYTES = 1 << 20,
	TRIAL_BYTES = 16 << 20,
	// Waiting for the disk leaves the CPU to the program, so it may take this many times as
	// long.
	PATIENCE = 2,
};

static double ns_per_byte(struct write_tally tally)
{
	return (double)tally.ns / (double)tally.bytes;
}

static bool disk_keeps_up(const struct bypass *bypass)
{
	return bypass->direct.bytes < TRIAL_BYTES ||
	       ns_per_byte(bypass->direct) <= PATIENCE * ns_per_byte(bypass->cached);
}

static ssize_t write_timed(struct write_tally *tally, int fd, const void *data, size_t size)
{
	uint64_t start_ns = clock_now_ns();
	ssize_t done = write(fd, data, size);
	if (done > 0) {
		tally->bytes += done;
		tally->ns += clock_now_ns() - start_ns;
	}
	return done;
}

static ssize_t write_directly(struct bypass *bypass, int fd, const void *data, size_t size)
{
	if (fcntl(fd, F_SETFL, O_DIRECT) == 0) {
		ssize_t done = write_timed(&bypass->direct, fd, data, size);
		int cause = errno;
		fcntl(fd, F_SETFL, 0);
		errno = cause;
		// Some want a coarser alignment, and a limit on the size may cut the piece
		// anywhere.
		if (done >= 0 || cause != EINVAL)
			return done;
	}
	bypass->refused = true;
	return write_timed(&bypass->cached, fd, data, size);
}

ssize_t bypass_write(struct bypass *bypass, int fd, const void *data, size_t size)
{
	uint64_t offset = bypass->cached.bytes + bypass->direct.bytes;
	if (bypass->refused || offset < BYPASS_FROM_BYTES || size < SMALLEST_BYTES ||
	    ((uintptr_t)data - offset) % ALIGNMENT || !disk_keeps_up(bypass))
		return write_timed(&bypass->cached, fd, data, size);
	if (offset % ALIGNMENT)
		return write_timed(&bypass->cached, fd, data, -offset % ALIGNMENT);
	return write_directly(bypass, fd, data, size - size % ALIGNMENT);
}
