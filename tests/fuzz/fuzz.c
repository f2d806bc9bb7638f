#include "fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "record/workdir.h"

const char *fuzz_file(const uint8_t *data, size_t size)
{
	static int fd = -1;
	static char path[32];
	if (fd < 0) {
		fd = memfd_create("fuzz", MFD_CLOEXEC);
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	}
	g_assert_true(ftruncate(fd, size) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
	return path;
}

static struct workdir scratch;

static void remove_scratch(void)
{
	workdir_tidy(&scratch);
}

const char *fuzz_folder(void)
{
	if (!scratch.path) {
		g_assert_true(workdir_create(&scratch, NULL, NULL));
		atexit(remove_scratch);
	}
	return scratch.data;
}

void fuzz_save(const char *name, const uint8_t *data, size_t size)
{
	g_autofree char *path = g_build_filename(fuzz_folder(), name, NULL);
	g_autofree char *parent = g_path_get_dirname(path);
	g_mkdir_with_parents(parent, 0700);
	// Truncating to nothing would make ext4 write the file out.
	g_auto(scoped_fd) fd = open(path, O_CREAT | O_WRONLY, 0600);
	g_assert_true(fd_write(fd, data, size, path, NULL) && ftruncate(fd, size) == 0);
}

struct checker {
	struct sink sink;
	const struct trace *trace;
};

static bool is_sound(const struct trace *trace, const struct event *event)
{
	uint32_t threads = trace_thread_count(trace);
	if (event->thread != NO_THREAD && event->thread >= threads)
		return false;
	switch ((enum event_kind)event->kind) {
	case EVENT_BEGIN:
	case EVENT_END:
		return event->thread != NO_THREAD && event->id < trace_function_count(trace);
	case EVENT_SAMPLE:
		return event->id == NO_STACK || event->id < trace_stack_count(trace);
	case EVENT_SWITCH:
	case EVENT_WAKEUP:
		return event->id == NO_THREAD || event->id < threads;
	case EVENT_INSTANT:
	case EVENT_COUNTER:
		return event->id < trace_name_count(trace);
	case EVENT_MIGRATION:
	case EVENT_GAP:
		return true;
	}
	return false;
}

static bool check_events(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	for (size_t i = 0; i < count; i++)
		if (!is_sound(((struct checker *)sink)->trace, &events[i]))
			g_error("unsound event: kind %u, thread %u, id %u", events[i].kind,
				events[i].thread, events[i].id);
	return true;
}

struct sink *fuzz_sink(const struct trace *trace)
{
	static struct checker checker = { .sink.consume = check_events };
	checker.trace = trace;
	return &checker.sink;
}
