// magic-trace's working directory: perf.data, or one for each snapshot, and hits.sexp.
#include <string.h>
#include <sys/stat.h>

#include "formats/input.h"
#include "perf/hits.h"
#include "perf/perf_data.h"

#define PERF_DATA "perf.data"

enum {
	MOST_HITS_BYTES = 64 << 20
};

// perf names the files that it has closed by their time. The plain one is the latest.
static int compare_age(const void *left, const void *right)
{
	const char *a = *(char *const *)left, *b = *(char *const *)right;
	return (g_str_equal(a, PERF_DATA) - g_str_equal(b, PERF_DATA)) ?: strcmp(a, b);
}

static GPtrArray *list_recordings(const char *path)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
	for (const char *name; folder && (name = g_dir_read_name(folder));)
		if (g_regex_match_simple("^perf\\.data(\\.[0-9]+)?$", name, G_REGEX_RAW, 0))
			g_ptr_array_add(names, g_strdup(name));
	g_ptr_array_sort(names, compare_age);
	return names;
}

static bool sniff_magic_trace(const char *path)
{
	g_autoptr(GPtrArray) names = list_recordings(path);
	return names->len;
}

static void add_hits(const char *folder, struct findings *findings, struct trace *trace)
{
	g_autofree char *path = g_build_filename(folder, "hits.sexp", NULL);
	g_autofree char *text = NULL;
	g_autoptr(GError) error = NULL;
	struct stat status;
	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return;
	if (status.st_size > MOST_HITS_BYTES)
		trace_warn(trace, "the trigger's hits are left out: %s is over the limit of 64M",
			   path);
	else if (!g_file_get_contents(path, &text, NULL, &error) ||
		 !hits_parse(text, findings, &error))
		trace_warn(trace, "the trigger's hits are left out: %s: %s", path, error->message);
}

static bool read_magic_trace(struct input *input, struct emitter *out, GError **error)
{
	g_autoptr(perf_data_t) data =
		perf_data_new(out->trace, input_extra(input), input_search(input), error);
	if (!data)
		return false;
	g_autoptr(GPtrArray) names = list_recordings(input_path(input));
	for (size_t i = 0; i < names->len; i++) {
		g_autofree char *path = g_build_filename(input_path(input), names->pdata[i], NULL);
		if (!perf_data_add_path(data, path, false, error)) {
			g_prefix_error(error, "%s: ", (const char *)names->pdata[i]);
			return false;
		}
	}
	add_hits(input_path(input), perf_data_findings(data), out->trace);
	return perf_data_decode(data, NULL, error) &&
	       findings_emit(perf_data_findings(data), NULL, out, error);
}

const struct reader magic_trace_reader = {
	.name = "magic-trace's working directory",
	.sniff_folder = sniff_magic_trace,
	.read = read_magic_trace,
};
