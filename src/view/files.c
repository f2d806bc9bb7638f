// The routes that serve files: the embedded page, a local Perfetto, and lines of source.
#include "view/folder.h"
#include "view/handlers.h"

enum {
	MAX_PERFETTO_BYTES = 256 << 20,
	MAX_SOURCE_BYTES = 32 << 20,
	LINES_BEFORE = 4,
	LINES_AFTER = 40,
	MAX_LINE_BYTES = 400,
};

// From cmake/web.cmake. Each is text with a NUL after it.
extern const char web_index_html[], web_app_js[], web_app_css[], web_icon_svg[];

static const char *type_of_file(const char *name)
{
	static const char *const types[][2] = {
		{ ".html", "text/html; charset=utf-8" },
		{ ".js", "text/javascript; charset=utf-8" },
		{ ".css", "text/css; charset=utf-8" },
		{ ".json", "application/json" },
		{ ".wasm", "application/wasm" },
		{ ".svg", "image/svg+xml" },
		{ ".png", "image/png" },
		{ ".woff2", "font/woff2" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
		if (g_str_has_suffix(name, types[i][0]))
			return types[i][1];
	return "application/octet-stream";
}

bool answer_page_file(struct view_request *request, struct reply *reply, GError **error)
{
	static const char *const files[][2] = {
		{ "index.html", web_index_html },
		{ "app.js", web_app_js },
		{ "app.css", web_app_css },
		{ "icon.svg", web_icon_svg },
	};
	const char *name = *request->path ? request->path : "index.html";
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
		if (g_str_equal(name, files[i][0])) {
			*reply = reply_bytes(type_of_file(name),
					     g_bytes_new_static(files[i][1], strlen(files[i][1])));
			return true;
		}
	}
	return fail_with(error, ERROR_GONE, "there is no such page");
}

bool answer_perfetto_file(struct view_request *request, struct reply *reply, GError **error)
{
	const char *folder = request->site->perfetto_dir;
	if (!folder)
		return fail_with(error, ERROR_GONE,
				 "no copy of Perfetto is served; see --perfetto-dir");
	const char *name = request->path + strlen("perfetto/");
	if (!*name)
		name = "index.html";
	g_autofree char *path = g_build_filename(folder, name, NULL);
	GBytes *body = folder_read(folder, path, MAX_PERFETTO_BYTES);
	if (!body)
		return fail_with(error, ERROR_GONE, "the Perfetto folder has no such file");
	*reply = reply_bytes(type_of_file(name), body);
	reply->has_own_policy = true;
	return true;
}

// A --source-dir may be a checkout in another place than the build's, so there the name is also
// tried without its leading folders. `*found` names the file that was read.
static GBytes *source_read(const struct view_site *site, const char *file, char **found)
{
	GBytes *text =
		site->current_dir ? folder_read(site->current_dir, file, MAX_SOURCE_BYTES) : NULL;
	if (text) {
		const char *below = file;
		if (g_str_has_prefix(file, site->current_dir) &&
		    file[strlen(site->current_dir)] == '/')
			below += strlen(site->current_dir) + 1;
		*found = g_strdup(below);
		return text;
	}
	for (const char *name = file; name;
	     name = strchr(name, '/') ? strchr(name, '/') + 1 : NULL) {
		for (char *const *folder = site->source_dirs; folder && *folder; folder++) {
			text = folder_read(*folder, name, MAX_SOURCE_BYTES);
			if (text) {
				*found = g_path_is_absolute(name) ?
						 g_strdup(name) :
						 g_build_filename(*folder, name, NULL);
				return text;
			}
		}
	}
	return NULL;
}

static json_t *lines_json(GBytes *text, uint64_t first, uint64_t last)
{
	size_t size;
	const char *at = g_bytes_get_data(text, &size);
	json_t *lines = json_array();
	size_t mark = text_mark_length(at, size);
	if (mark)
		at += mark, size -= mark;
	for (uint64_t number = 1; size && number <= last; number++) {
		const char *newline = memchr(at, '\n', size);
		size_t length = newline ? (size_t)(newline - at) + 1 : size;
		if (number >= first) {
			g_autofree char *line = g_strndup(at, MIN(length, MAX_LINE_BYTES));
			json_array_append_new(lines, text_json(g_strchomp(line)));
		}
		at += length, size -= length;
	}
	return lines;
}

bool answer_source(struct view_request *request, struct reply *reply, GError **error)
{
	const struct trace *trace = request->chart->trace;
	uint32_t id = query_number(request->query, "function", trace_function_count(trace));
	if (!query_check(request->query, error))
		return false;
	const struct trace_function *function = trace_function(trace, id);
	g_autofree char *found = NULL;
	g_autoptr(GBytes) text = *function->file && function->line ?
					 source_read(request->site, function->file, &found) :
					 NULL;
	uint64_t first = MAX(function->line, LINES_BEFORE + 1) - LINES_BEFORE;
	*reply = reply_json(
		text ? json_pack("{so sI so}", "path", text_json(found), "first_line",
				 (json_int_t)first, "lines",
				 lines_json(text, first, (uint64_t)function->line + LINES_AFTER)) :
		       json_null());
	return true;
}
