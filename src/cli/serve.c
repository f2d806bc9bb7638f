#include "cli/serve.h"

#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "analysis/excerpt.h"
#include "base/io.h"
#include "cli/reading.h"
#include "cli/ui.h"
#include "trace/json_fields.h"
#include "view/builder.h"
#include "view/folder.h"
#include "view/server.h"

enum {
	FIRST_PORT = 8080,
	KEPT_BYTES = 32 << 20,
};

static struct chart *chart_load(const char *path, const struct range_choice *choice, GError **error)
{
	g_autoptr(reading_t) reading = reading_open(path, choice, false, error);
	if (!reading)
		return NULL;
	g_autoptr(excerpt_t) excerpt = excerpt_new(reading->trace, &reading->range);
	g_autoptr(chart_t) chart = chart_new(trace_ref(excerpt_trace(excerpt)));
	g_autoptr(builder_t) builder = builder_new(chart);
	if (!reading_run(reading, excerpt_sink(excerpt, builder_sink(builder)), error) ||
	    !excerpt_finish(excerpt, error))
		return NULL;
	reading_warn(reading);
	builder_finish(builder);
	chart->start_ns = MIN(field_count(trace_notes(chart->trace), "start_ns"), chart->end_ns);
	return g_steal_pointer(&chart);
}

static char **resolve_folders(char **paths, GError **error)
{
	g_auto(GStrv) folders = g_new0(char *, (paths ? g_strv_length(paths) : 0) + 1);
	for (size_t i = 0; paths && paths[i]; i++) {
		folders[i] = folder_resolve(paths[i], error);
		if (!folders[i])
			return NULL;
	}
	return g_steal_pointer(&folders);
}

// `*folder` stays NULL if none is named.
static bool resolve_perfetto(const char *path, char **folder, GError **error)
{
	if (!path)
		path = g_getenv("MAGIC_TRACE_PERFETTO_DIR");
	if (!path || !*path)
		return true;
	*folder = folder_resolve(path, error);
	g_autofree char *page = g_build_filename(path, "index.html", NULL);
	if (*folder && !g_file_test(page, G_FILE_TEST_IS_REGULAR))
		return fail_with(error, ERROR_FAILED,
				 "%s has no index.html; name the folder of a built Perfetto UI",
				 path);
	return *folder != NULL;
}

// So that Ctrl-C, which ends the server, leaves the browser alone.
static void leave_terminal(void *unused)
{
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setsid();
}

static void open_browser(const char *url)
{
	// Without a display xdg-open would start a text browser on this terminal.
	if (!g_getenv("DISPLAY") && !g_getenv("WAYLAND_DISPLAY") && !g_getenv("BROWSER"))
		return;
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async(NULL, (char *[]){ "xdg-open", (char *)url, NULL }, NULL,
			   G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL |
				   G_SPAWN_STDERR_TO_DEV_NULL,
			   leave_terminal, NULL, NULL, &error))
		ui_notice("open the URL yourself, since xdg-open did not start: %s",
			  error->message);
}

static bool serve_site(struct server *server, const struct view_site *site, bool open,
		       GError **error)
{
	sigset_t stops;
	sigemptyset(&stops);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGHUP);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	signal(SIGPIPE, SIG_IGN);
	g_auto(scoped_fd) stop_fd = signalfd(-1, &stops, SFD_CLOEXEC);
	if (stop_fd < 0)
		return fail_errno(error, "cannot wait for signals");

	if (!server_is_loopback(server))
		ui_warn("other machines can connect, and the trace and its URL travel unencrypted");
	if (puts(server_url(server)) < 0 || fflush(stdout) != 0)
		return fail_errno(error, "cannot print the URL");
	ui_line("Press Ctrl-C to stop serving.");
	if (open)
		open_browser(server_url(server));
	// Each picture takes megabytes for a moment, and fresh pages cost more than drawing it.
	mallopt(M_MMAP_THRESHOLD, KEPT_BYTES);
	mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
	server_run(server, site, stop_fd);
	return true;
}

bool serve_with(const char *path, const struct serve_options *options, GError **error)
{
	// What can be refused comes before the loading, which may be long.
	g_autofree char *perfetto_dir = NULL;
	g_auto(GStrv) source_dirs = resolve_folders(options->source_dirs, error);
	if (!source_dirs || !resolve_perfetto(options->perfetto_dir, &perfetto_dir, error))
		return false;
	bool any_port = options->port == SERVE_DEFAULT_PORT;
	g_autoptr(server_t) server =
		server_new(options->listen ? options->listen : "127.0.0.1",
			   any_port ? FIRST_PORT : options->port, any_port, error);
	g_autoptr(chart_t) chart = server ? chart_load(path, &options->range, error) : NULL;
	if (!chart)
		return false;

	g_autofree char *title = g_path_get_basename(g_str_equal(path, "-") ? "stdin" : path);
	g_autofree char *current_dir = folder_resolve(".", NULL);
	struct view_site site = { chart, title, perfetto_dir, current_dir, source_dirs };
	return serve_site(server, &site, !options->no_open, error);
}

bool serve_trace(const char *path, int port, GError **error)
{
	return serve_with(path, &(struct serve_options){ .port = port, .range = RANGE_CHOICE_ALL },
			  error);
}
