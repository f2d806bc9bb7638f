#include "sched/ftrace_collector.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "sched/cpu_tap.h"
#include "sched/instance.h"
#include "sched/topology.h"
#include "sched/tracefs.h"

// Before Linux 6.9 the wakeup at a buffer's mark cannot be trusted.
#define LONGEST_WAIT_NS (100 * NS_PER_MS)
#define MARK_PERCENT "20"

enum {
	PIPE_BYTES = 1 << 20
};

struct ftrace_collector {
	const struct collector_options *options;
	int root;
	GPtrArray *events; // "system/event"
	struct instance instance;
	GArray *taps;
	struct tap_tools tools;
	bool broken; // The pipe may hold pages, so nothing more can be taken.
	GHashTable *texts;
	json_t *topology;
};

static bool add_formats(struct ftrace_collector *collector, GError **error)
{
	struct capture *capture = collector->tools.capture;
	for (size_t i = 0; i < collector->events->len; i++) {
		const char *event = collector->events->pdata[i];
		char *text = tracefs_text(collector->root, "events/%s/format", event);
		if (!text)
			return fail_errno(error, "cannot read the format of %s", event);
		g_hash_table_insert(collector->texts, g_strdup_printf("formats/%s/format", event),
				    text);
		if (!format_set_add(&capture->formats, text, strlen(text), error)) {
			g_prefix_error(error, "the format of %s: ", event);
			return false;
		}
	}
	return true;
}

static bool check_memory(uint64_t buffer_bytes, GError **error)
{
	g_autofree char *text = file_text("/proc/meminfo");
	const char *line = text ? strstr(text, "MemAvailable:") : NULL;
	uint64_t spare = line ? strtoull(strchr(line, ' ') ?: "", NULL, 10) * 1024 / 2 : UINT64_MAX;
	return buffer_bytes <= spare / get_nprocs() ||
	       fail_with(
		       error, ERROR_USAGE,
		       "buffers of %s on %d CPUs would take over half of the free memory; give a --buffer-size of at most %s",
		       size_text(buffer_bytes).text, get_nprocs(),
		       size_text(spare / get_nprocs() >> 20 << 20).text);
}

struct ftrace_collector *ftrace_collector_new(const struct collector_options *options,
					      GError **error)
{
	g_autoptr(ftrace_collector_t) collector = g_new(struct ftrace_collector, 1);
	*collector = (struct ftrace_collector){
		.options = options,
		.root = tracefs_open(options->trace_root, error),
		.events = g_ptr_array_new_with_free_func(g_free),
		.instance = { .folder = -1, .hold = -1 },
		.taps = g_array_new(false, false, sizeof(struct cpu_tap)),
		.tools = { { -1, -1 }, capture_new() },
		.texts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
		.topology = topology_read(options->devices_root),
	};
	if (collector->root < 0 || !check_memory(options->buffer_bytes, error))
		return NULL;
	if (!json_array_size(collector->topology)) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_USAGE,
			"%s/system lists no CPUs; --kernel-devices-root names sysfs's devices folder",
			options->devices_root);
		return NULL;
	}
	for (const char *const *pattern = options->events; *pattern; pattern++)
		if (!tracefs_match_events(collector->root, *pattern, collector->events, error))
			return NULL;
	return add_formats(collector, error) ? g_steal_pointer(&collector) : NULL;
}

void ftrace_collector_free(struct ftrace_collector *collector)
{
	if (!collector)
		return;
	for (size_t i = 0; i < collector->taps->len; i++)
		cpu_tap_close(&g_array_index(collector->taps, struct cpu_tap, i));
	fd_close(&collector->tools.pipe[0]);
	fd_close(&collector->tools.pipe[1]);
	instance_remove(&collector->instance);
	fd_close(&collector->root);
	g_ptr_array_unref(collector->events);
	g_array_unref(collector->taps);
	capture_free(collector->tools.capture);
	g_hash_table_unref(collector->texts);
	json_decref(collector->topology);
	g_free(collector);
}

static bool configure(struct ftrace_collector *collector, GError **error)
{
	int folder = collector->instance.folder;
	const char *overwrite = collector->options->keep_last ? "1\n" : "0\n";
	g_hash_table_insert(collector->texts, g_strdup("options/overwrite"), g_strdup(overwrite));
	g_autofree char *kilobytes = g_strdup_printf(
		"%" G_GUINT64_FORMAT, (collector->options->buffer_bytes + 1023) / 1024);
	// Some kernels lack these. The first two are inherited from the top level.
	tracefs_set(folder, "options/stacktrace", "0", NULL);
	tracefs_set(folder, "options/userstacktrace", "0", NULL);
	tracefs_set(folder, "options/record-tgid", "1", NULL);
	tracefs_set(folder, "buffer_percent", MARK_PERCENT, NULL);
	if (!tracefs_set(folder, "trace_clock", "mono_raw", error) ||
	    !tracefs_set(folder, "options/overwrite", overwrite, error) ||
	    !tracefs_set(folder, "buffer_size_kb", kilobytes, error))
		return false;
	for (size_t i = 0; i < collector->events->len; i++) {
		g_autofree char *path =
			g_strconcat("events/", collector->events->pdata[i], "/enable", NULL);
		if (!tracefs_set(folder, path, "1", error))
			return false;
	}
	char *header = tracefs_text(folder, "events/header_page");
	if (!header)
		return fail_errno(error, "cannot read header_page in tracefs");
	g_hash_table_insert(collector->texts, g_strdup("formats/header_page"), header);
	return page_layout_parse(&collector->tools.capture->layout, header, strlen(header), error);
}

static bool open_taps(struct ftrace_collector *collector, GError **error)
{
	if (pipe2(collector->tools.pipe, O_CLOEXEC) != 0)
		return fail_errno(error, "cannot make a pipe");
	fcntl(collector->tools.pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
	// Those that are offline too, in case they come online.
	g_autoptr(GDir) listing = tracefs_list(collector->instance.folder, "per_cpu");
	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		int32_t cpu = numbered_name(name, "cpu");
		if (cpu < 0)
			continue;
		g_autoptr(GError) problem = NULL;
		struct cpu_tap tap;
		if (cpu_tap_open(&tap, collector->instance.folder, cpu, &problem)) {
			g_array_append_val(collector->taps, tap);
			continue;
		}
		cpu_tap_close(&tap);
		if (!error_is(problem, ERROR_GONE)) {
			g_propagate_error(error, g_steal_pointer(&problem));
			return false;
		}
	}
	return true;
}

bool ftrace_collector_start(struct ftrace_collector *collector, GError **error)
{
	if (!instance_create(&collector->instance, collector->root, error) ||
	    !configure(collector, error) || !open_taps(collector, error) ||
	    !tracefs_set(collector->instance.folder, "tracing_on", "1", error))
		return false;
	struct capture *capture = collector->tools.capture;
	capture->start = clock_now_ns();
	capture->start_date_ns = g_get_real_time() * NS_PER_US;
	capture->from_whole = collector->options->keep_last;
	return true;
}

bool ftrace_collector_run(struct ftrace_collector *collector, int stop_fd, uint64_t until_ns,
			  GError **error)
{
	struct cpu_tap *taps = (struct cpu_tap *)collector->taps->data;
	size_t count = collector->options->keep_last ? 0 : collector->taps->len;
	g_autofree struct pollfd *fds = g_new(struct pollfd, count + 1);
	for (size_t i = 0; i <= count; i++)
		fds[i] = (struct pollfd){ i < count ? taps[i].pages : stop_fd, POLLIN, 0 };
	uint64_t round_ns = clock_now_ns() + LONGEST_WAIT_NS;
	for (uint64_t now_ns; !fds[count].revents && (now_ns = clock_now_ns()) < until_ns;) {
		bool all = now_ns >= round_ns;
		if (all)
			round_ns = now_ns + (count ? LONGEST_WAIT_NS : 600 * LONGEST_WAIT_NS);
		for (size_t i = 0; i < count && !collector->broken; i++) {
			if (fds[i].revents & POLLERR)
				fds[i].fd = -1; // It went offline.
			if (all || fds[i].revents)
				collector->broken =
					!cpu_tap_drain(&taps[i], &collector->tools,
						       collector->options->buffer_bytes, error);
		}
		if (collector->broken)
			return false;
		uint64_t wait_ns = MIN(round_ns, until_ns) - now_ns;
		ppoll(fds, count + 1, &(struct timespec){ wait_ns / NS_PER_S, wait_ns % NS_PER_S },
		      NULL);
	}
	return true;
}

bool ftrace_collector_stop(struct ftrace_collector *collector, struct collected *result,
			   GError **error)
{
	struct capture *capture = collector->tools.capture;
	capture->end = clock_now_ns();
	bool done = tracefs_set(collector->instance.folder, "tracing_on", "0", error);
	g_autofree char *pids = tracefs_text(collector->root, "saved_tgids");
	capture_add_pids(capture, pids);
	*result = (struct collected){ capture,
				      { collector->texts, collector->topology, NULL },
				      .cpu_count = 0 };
	for (size_t i = 0; i < collector->taps->len; i++) {
		struct cpu_tap *tap = &g_array_index(collector->taps, struct cpu_tap, i);
		done = done && (collector->broken || cpu_tap_empty(tap, &collector->tools, error));
		fd_close(&tap->pages);
		fd_close(&tap->stats);
		if (!tap->spooled && !topology_has(collector->topology, tap->cpu))
			continue;
		result->cpu_count++;
		if (!done || collector->broken)
			capture_add_loss(capture, tap->cpu,
					 (struct capture_loss){ capture->end, 0 });
		capture_set_pages(capture, tap->cpu,
				  byte_stream_of_file(tap->spool, 0, tap->spooled), tap->spooled);
		g_hash_table_insert(collector->texts, g_strdup_printf("stats/cpu%u", tap->cpu),
				    g_strdup(tap->stats_text));
		result->totals.read += tap->counted.read;
		result->totals.dropped += tap->counted.dropped;
		result->totals.overwritten += tap->counted.overwritten;
	}
	instance_remove(&collector->instance);
	return done;
}
