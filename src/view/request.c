#include "view/request.h"

enum {
	STATUS_OK = 200
};

void request_init(struct view_request *request, const struct view_site *site, const char *path,
		  const char *query)
{
	char *decoded = g_uri_unescape_string(path, NULL);
	*request = (struct view_request){ .site = site,
					  .chart = site->chart,
					  .path = decoded ? decoded : g_strdup(path),
					  .query = query_new(query) };
}

void request_clear(struct view_request *request)
{
	g_free(request->path);
	query_free(request->query);
	g_free(request->threads);
}

struct range request_range(struct view_request *request)
{
	struct query *query = request->query;
	struct range range = RANGE_ALL;
	if (query_has(query, "to"))
		range.to_ns = query_number(query, "to", CHART_MAX_NS);
	if (query_has(query, "from"))
		range.from_ns = query_number(query, "from", MIN(range.to_ns, CHART_MAX_NS) + 1);
	if (query_has(query, "threads")) {
		uint32_t count = trace_thread_count(request->chart->trace);
		g_autoptr(GArray) wanted = query_numbers(query, "threads", count);
		range.thread_count = count;
		range.threads = request->threads = g_new0(bool, (size_t)count + 1);
		for (size_t i = 0; i < wanted->len; i++)
			request->threads[g_array_index(wanted, uint32_t, i)] = true;
	}
	return range;
}

struct playback request_playback(struct view_request *request)
{
	return (struct playback){ request->chart, request_range(request),
				  .cancelled = &request->cancelled };
}

bool request_span(struct view_request *request, struct span_ref *span, GError **error)
{
	uint32_t number = query_number(request->query, "row", request->chart->row_count);
	if (!query_check(request->query, error))
		return false;
	span->at = chart_row(request->chart, number);
	span->index = query_number(request->query, "index", span->at.row->count);
	return query_check(request->query, error);
}

struct reply reply_text(int status, const char *text)
{
	g_autofree char *valid = text_valid(text);
	char *line = g_strconcat(valid, "\n", NULL);
	struct reply reply =
		reply_bytes("text/plain; charset=utf-8", g_bytes_new_take(line, strlen(line)));
	reply.status = status;
	return reply;
}

struct reply reply_bytes(const char *type, GBytes *body)
{
	return (struct reply){ .status = STATUS_OK, .type = type, .body = body };
}

static int append_text(const char *text, size_t size, void *string)
{
	g_string_append_len(string, text, size);
	return 0;
}

struct reply reply_json(json_t *json)
{
	GString *text = g_string_new(NULL);
	json_dump_callback(json, append_text, text, JSON_COMPACT | JSON_ENCODE_ANY);
	json_decref(json);
	return reply_bytes("application/json", g_string_free_to_bytes(text));
}
