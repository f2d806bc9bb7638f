#include "view/routes.h"

#include "view/handlers.h"

enum {
	STATUS_BAD_REQUEST = 400,
	STATUS_NOT_FOUND = 404,
	STATUS_CANNOT = 422,
};

struct route {
	const char *path; // One that ends in a slash takes all below it.
	route_handler *handler;
	bool slow;
};

static const struct route routes[] = {
	{ "api/marks", answer_marks, false },	     { "api/wakeups", answer_wakeups, false },
	{ "api/pick", answer_pick, false },	     { "api/span", answer_span, false },
	{ "api/trace", answer_trace, true },	     { "api/call", answer_call, true },
	{ "api/source", answer_source, true },	     { "api/search", answer_search, true },
	{ "api/functions", answer_functions, true }, { "api/flame", answer_flame, true },
	{ "api/threads", answer_threads, true },     { "api/function", answer_function, true },
	{ "api/explain", answer_explain, true },     { "api/trigger", answer_trigger, true },
	{ "trace.fxt", answer_fxt, true },	     { "perfetto/", answer_perfetto_file, true },
};

const struct route *route_find(const char *path)
{
	static const struct route page = { "", answer_page_file, false };
	for (const struct route *route = routes; route < routes + G_N_ELEMENTS(routes); route++)
		if (g_str_has_suffix(route->path, "/") ? g_str_has_prefix(path, route->path) :
							 g_str_equal(path, route->path))
			return route;
	return &page;
}

bool route_is_slow(const struct route *route)
{
	return route->slow;
}

struct reply route_answer(const struct route *route, struct view_request *request)
{
	g_autoptr(GError) error = NULL;
	struct reply reply = { 0 };
	if (route->handler(request, &reply, &error))
		return reply;
	return reply_text(error_is(error, ERROR_USAGE) ? STATUS_BAD_REQUEST :
			  error_is(error, ERROR_GONE)  ? STATUS_NOT_FOUND :
							 STATUS_CANNOT,
			  error->message);
}
