#include "sched/cpu_tap.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "sched/page_file.h"

enum {
	SPLICE_BYTES = 1 << 20
};

static int open_cpu_file(int instance, uint32_t cpu, const char *name, GError **error)
{
	g_autofree char *path = g_strdup_printf("per_cpu/cpu%u/%s", cpu, name);
	int fd = openat(instance, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 && (errno == ENODEV || errno == ENOENT))
		g_set_error(error, REARVIEW_ERROR, ERROR_GONE, "CPU %u is offline", cpu);
	else if (fd < 0)
		error_set_errno(error, "cannot open %s in tracefs", path);
	return fd;
}

bool cpu_tap_open(struct cpu_tap *tap, int instance, uint32_t cpu, GError **error)
{
	*tap = (struct cpu_tap){ .cpu = cpu, .pages = -1, .stats = -1, .spool = -1 };
	tap->spool = page_file_open(error);
	if (tap->spool >= 0)
		tap->pages = open_cpu_file(instance, cpu, "trace_pipe_raw", error);
	if (tap->pages >= 0)
		tap->stats = open_cpu_file(instance, cpu, "stats", error);
	return tap->stats >= 0;
}

void cpu_tap_close(struct cpu_tap *tap)
{
	fd_close(&tap->pages);
	fd_close(&tap->stats);
	fd_close(&tap->spool);
}

// A full buffer drops events and leaves no mark in the pages. It stays full until pages are taken,
// so new drops lie just before the moment when that began.
static void count_losses(struct cpu_tap *tap, struct capture *capture, uint64_t relief_ns)
{
	ssize_t size = pread(tap->stats, tap->stats_text, sizeof(tap->stats_text) - 1, 0);
	if (size <= 0)
		return;
	tap->stats_text[size] = '\0';
	struct cpu_stats stats = cpu_stats_parse(tap->stats_text);
	if (stats.dropped > tap->counted.dropped)
		capture_add_loss(
			capture, tap->cpu,
			(struct capture_loss){ relief_ns, stats.dropped - tap->counted.dropped });
	tap->counted = stats;
}

static bool is_dry(ssize_t result)
{
	return result == 0 || (result < 0 && (errno == EAGAIN || errno == ENODEV));
}

static bool spool_pipe(struct cpu_tap *tap, const struct tap_tools *tools, size_t size,
		       GError **error)
{
	for (size_t left = size; left;) {
		ssize_t moved =
			TEMP_FAILURE_RETRY(splice(tools->pipe[0], NULL, tap->spool, NULL, left, 0));
		if (moved <= 0)
			return fail_errno(error, "cannot write " PAGE_FILE_NAME);
		left -= moved;
	}
	tap->spooled += size;
	return true;
}

bool cpu_tap_drain(struct cpu_tap *tap, const struct tap_tools *tools, uint64_t most_bytes,
		   GError **error)
{
	for (uint64_t taken = 0; taken < most_bytes;) {
		uint64_t now_ns = clock_now_ns();
		ssize_t size = TEMP_FAILURE_RETRY(splice(tap->pages, NULL, tools->pipe[1], NULL,
							 SPLICE_BYTES, SPLICE_F_NONBLOCK));
		if (is_dry(size))
			return true;
		if (size < 0)
			return fail_errno(error, "cannot read the events of CPU %u", tap->cpu);
		count_losses(tap, tools->capture, now_ns);
		if (!spool_pipe(tap, tools, size, error))
			return false;
		taken += size;
	}
	return true;
}

bool cpu_tap_empty(struct cpu_tap *tap, const struct tap_tools *tools, GError **error)
{
	if (!cpu_tap_drain(tap, tools, UINT64_MAX, error))
		return false;
	// splice leaves the page that was being filled.
	size_t page_size = tools->capture->layout.size;
	g_autofree uint8_t *page = g_malloc(page_size);
	for (;;) {
		memset(page, 0, page_size);
		ssize_t size = TEMP_FAILURE_RETRY(read(tap->pages, page, page_size));
		if (is_dry(size))
			break;
		if (size < 0)
			return fail_errno(error, "cannot read the events of CPU %u", tap->cpu);
		if (!fd_write(tap->spool, page, page_size, PAGE_FILE_NAME, error))
			return false;
		tap->spooled += page_size;
	}
	count_losses(tap, tools->capture, clock_now_ns());
	return true;
}
