// What a route is given and what it gives back, apart from HTTP.
#pragma once

#include "view/playback.h"
#include "view/query.h"

// All that is served.
struct view_site {
	const struct chart *chart;
	const char *title;
	// Each from folder_resolve(). Source lines are read from under the last two only.
	const char *perfetto_dir; // May be NULL.
	const char *current_dir; // May be NULL.
	char *const *source_dirs; // NULL-terminated, or NULL.
};

struct view_request {
	const struct view_site *site;
	const struct chart *chart;
	char *path; // Below the token, decoded. "" for the page.
	struct query *query;
	atomic_bool cancelled; // Set by another thread once nobody waits for the reply.
	bool *threads; // For request_range().
};

void request_init(struct view_request *request, const struct view_site *site, const char *path,
		  const char *query);
void request_clear(struct view_request *request);

// These read parameters, so query_check() must follow.

// `from`, `to` and `threads`, each of which may be absent. It lasts as long as the request.
struct range request_range(struct view_request *request);
// That range, to be played until the request is cancelled.
struct playback request_playback(struct view_request *request);

// A span, and the row that it lies in.
struct span_ref {
	struct row_ref at;
	uint32_t index;
};

static inline struct span span_of(struct span_ref ref)
{
	return row_span(ref.at.row, ref.index);
}

// `row` and `index`. It includes the query_check().
bool request_span(struct view_request *request, struct span_ref *span, GError **error);

struct reply {
	int status;
	const char *type;
	GBytes *body; // Belongs to the reply.
	bool has_own_policy; // A page of Perfetto's, which the viewer's security policy would
			     // break.
};

struct reply reply_text(int status, const char *text);
// These two take their argument.
struct reply reply_bytes(const char *type, GBytes *body);
struct reply reply_json(json_t *json);

// A route fails with ERROR_USAGE for wrong parameters and ERROR_GONE for what is not there.
typedef bool route_handler(struct view_request *request, struct reply *reply, GError **error);
