#include "support.h"

#include <string.h>
#include <sys/mman.h>

void assert_error_has(const GError *error, const char *part)
{
	const char *message = error ? error->message : "(no error)";
	if (!strstr(message, part))
		fail_msg("'%s' lacks '%s'", message, part);
}

char *shared_data(const char *name)
{
	char *path = g_build_filename(SOURCE_DIR, "..", "shared", "data", name, NULL);
	if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
		print_message("skipped: the public test data has no %s\n", path);
		g_clear_pointer(&path, g_free);
		skip();
	}
	return path;
}

const void *guarded_copy(const void *data, size_t size)
{
	enum {
		PAGE = 4096
	};
	static char *mapping;
	static size_t mapped;
	if (mapping)
		munmap(mapping, mapped);
	mapped = (size / PAGE + 2) * PAGE;
	mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(mapping != MAP_FAILED);
	char *guard = mapping + mapped - PAGE;
	assert_int_equal(mprotect(guard, PAGE, PROT_NONE), 0);
	return size ? memcpy(guard - size, data, size) : guard;
}

static bool collect(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	g_array_append_vals(((struct collector *)sink)->events, events, count);
	return true;
}

struct collector *collector_new(void)
{
	struct collector *collector = g_new0(struct collector, 1);
	collector->sink.consume = collect;
	collector->trace = trace_new();
	collector->emitter = emitter_new(collector->trace, &collector->sink);
	collector->events = g_array_new(false, false, sizeof(struct event));
	return collector;
}

void collector_free(struct collector *collector)
{
	if (!collector)
		return;
	emitter_free(collector->emitter);
	trace_free(collector->trace);
	g_array_unref(collector->events);
	g_free(collector);
}
