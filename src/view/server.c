#include "view/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/io.h"
#include "view/listener.h"

enum {
	TOKEN_BYTES = 16,
	MAX_HEADER_BYTES = 128 << 10, // Room for a long list of threads, and other sites' cookies.
	MAX_INPUT_BYTES = 2 * MAX_HEADER_BYTES,
	IDLE_SECONDS = 20,
	ACCEPT_PAUSE_US = 100000,
	WORKERS = 3,
	STATUS_FORBIDDEN = 403,
};

#define PAGE_POLICY                                                                 \
	"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " \
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

struct server {
	char *address;
	char *url;
	char prefix[2 * TOKEN_BYTES + 2]; // A slash and the token.
	int socket;
	int finished_fd; // Readable when `finished` has jobs.
	GAsyncQueue *finished;
	GThreadPool *workers;
	GHashTable *working; // The jobs that are with the workers.
	const struct view_site *site;
};

struct job {
	struct evhttp_request *http;
	const struct route *route;
	struct view_request request;
	struct reply reply;
};

struct server *server_new(const char *address, uint16_t port, bool or_next, GError **error)
{
	g_autoptr(server_t) server = g_new0(struct server, 1);
	server->address = g_strdup(address);
	server->finished = g_async_queue_new();
	server->working = g_hash_table_new(NULL, NULL);
	server->socket = -1;
	server->finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	uint8_t token[TOKEN_BYTES];
	if (server->finished_fd < 0 || getentropy(token, sizeof(token)) < 0) {
		error_set_errno(error, "cannot start the server");
		return NULL;
	}
	server->socket = listener_open(address, port, or_next, error);
	if (server->socket < 0)
		return NULL;
	server->prefix[0] = '/';
	for (size_t i = 0; i < sizeof(token); i++)
		g_snprintf(server->prefix + 1 + 2 * i, 3, "%02x", token[i]);
	g_autofree char *authority = listener_authority(server->socket);
	server->url = g_strdup_printf("http://%s%s/", authority, server->prefix);
	return g_steal_pointer(&server);
}

void server_free(struct server *server)
{
	if (!server)
		return;
	fd_close(&server->socket);
	fd_close(&server->finished_fd);
	g_async_queue_unref(server->finished);
	g_hash_table_unref(server->working);
	g_free(server->address);
	g_free(server->url);
	g_free(server);
}

const char *server_url(const struct server *server)
{
	return server->url;
}

bool server_is_loopback(const struct server *server)
{
	return listener_is_loopback(server->socket);
}

static void release_body(const void *data, size_t size, void *body)
{
	g_bytes_unref(body);
}

// Takes the reply's body, and frees the request even if its client has left.
static void send_reply(struct evhttp_request *http, struct reply reply)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(http);
	evhttp_add_header(headers, "Content-Type", reply.type);
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	evhttp_add_header(headers, "Referrer-Policy", "no-referrer"); // The URL holds the token.
	evhttp_add_header(headers, "Cross-Origin-Resource-Policy", "same-origin");
	evhttp_add_header(headers, "Cache-Control", "no-store");
	if (!reply.has_own_policy)
		evhttp_add_header(headers, "Content-Security-Policy", PAGE_POLICY);
	size_t size;
	const void *data = g_bytes_get_data(reply.body, &size);
	if (!size || evbuffer_add_reference(evhttp_request_get_output_buffer(http), data, size,
					    release_body, reply.body) < 0)
		g_bytes_unref(reply.body);
	evhttp_send_reply(http, reply.status, NULL, NULL);
}

static struct bufferevent *request_stream(struct evhttp_request *http)
{
	return evhttp_connection_get_bufferevent(evhttp_request_get_connection(http));
}

static void job_finish(struct job *job)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(job->http);
	if (connection) {
		const struct timeval idle = { .tv_sec = IDLE_SECONDS };
		evhttp_connection_set_closecb(connection, NULL, NULL);
		bufferevent_set_timeouts(request_stream(job->http), &idle, &idle);
	}
	send_reply(job->http, job->reply);
	request_clear(&job->request);
	g_free(job);
}

static void job_work(void *data, void *user)
{
	struct job *job = data;
	struct server *server = user;
	job->reply = route_answer(job->route, &job->request);
	g_async_queue_push(server->finished, job);
	eventfd_write(server->finished_fd, 1);
}

static void on_finished(int fd, short what, void *user)
{
	struct server *server = user;
	eventfd_t count;
	eventfd_read(fd, &count);
	for (struct job *job; (job = g_async_queue_try_pop(server->finished));) {
		g_hash_table_remove(server->working, job);
		job_finish(job);
	}
}

static void job_cancel(void *job, void *value, void *user)
{
	((struct job *)job)->request.cancelled = true;
}

static void on_client_gone(struct evhttp_connection *connection, void *job)
{
	job_cancel(job, NULL, NULL);
}

// Takes the same time wherever the difference is.
static bool has_token(const struct server *server, const char *path)
{
	size_t length = strlen(server->prefix);
	if (!path || strlen(path) < length)
		return false;
	unsigned difference = 0;
	for (size_t i = 0; i < length; i++)
		difference |= (unsigned)(path[i] ^ server->prefix[i]);
	return !difference && (!path[length] || path[length] == '/');
}

// Reading goes on, to see the client leave. But libevent exits if its parser is handed bytes
// before the reply, so they wait: sending the reply puts the parser's callback back.
static void stream_await_reply(struct bufferevent *stream)
{
	bufferevent_data_cb on_written;
	bufferevent_event_cb on_event;
	void *connection;
	bufferevent_getcb(stream, NULL, &on_written, &on_event, &connection);
	bufferevent_setcb(stream, NULL, on_written, on_event, connection);
	bufferevent_set_timeouts(stream, NULL, NULL);
	bufferevent_enable(stream, EV_READ);
}

static void on_request(struct evhttp_request *http, void *user)
{
	struct server *server = user;
	const char *host = evhttp_find_header(evhttp_request_get_input_headers(http), "Host");
	if (!listener_accepts_host(bufferevent_getfd(request_stream(http)), server->address,
				   host)) {
		send_reply(http, reply_text(STATUS_FORBIDDEN,
					    "This server does not answer to that host name."));
		return;
	}
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(http);
	const char *path = evhttp_uri_get_path(uri);
	if (!has_token(server, path)) {
		send_reply(http, reply_text(STATUS_FORBIDDEN,
					    "Open the whole URL that rearview printed."));
		return;
	}
	path += strlen(server->prefix);
	if (!*path) { // The page's links are relative, so it needs the slash.
		g_autofree char *location = g_strconcat(server->prefix, "/", NULL);
		evhttp_add_header(evhttp_request_get_output_headers(http), "Location", location);
		send_reply(http, reply_text(HTTP_MOVETEMP, "The URL ends in a slash."));
		return;
	}

	struct job *job = g_new0(struct job, 1);
	job->http = http;
	job->route = route_find(path + 1);
	request_init(&job->request, server->site, path + 1, evhttp_uri_get_query(uri));
	if (route_is_slow(job->route)) {
		evhttp_connection_set_closecb(evhttp_request_get_connection(http), on_client_gone,
					      job);
		stream_await_reply(request_stream(http));
		g_hash_table_add(server->working, job);
		g_thread_pool_push(server->workers, job, NULL);
	} else {
		job->reply = route_answer(job->route, &job->request);
		job_finish(job);
	}
}

// libevent would wait for ever, and busily, for the end of a chunk's first line.
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *stream)
{
	if (change->n_added && evbuffer_get_length(input) >= MAX_INPUT_BYTES)
		bufferevent_trigger_event(stream, BEV_EVENT_READING | BEV_EVENT_ERROR,
					  BEV_TRIG_DEFER_CALLBACKS);
}

// Bounds what a client can pile up, within a request or behind one that is still being answered.
static struct bufferevent *stream_new(struct event_base *base, void *user)
{
	struct bufferevent *stream = bufferevent_socket_new(base, -1, 0);
	bufferevent_setwatermark(stream, EV_READ, 0, MAX_INPUT_BYTES);
	evbuffer_add_cb(bufferevent_get_input(stream), on_input, stream);
	bufferevent_set_max_single_write(stream, 4 << 20);
	return stream;
}

static void on_pause_over(int fd, short what, void *listener)
{
	evconnlistener_enable(listener);
}

// Out of descriptors, the socket stays readable: rest instead of spinning.
static void on_accept_error(struct evconnlistener *listener, void *user)
{
	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_pause_over, listener,
			&(struct timeval){ .tv_usec = ACCEPT_PAUSE_US });
}

static void on_stop(int fd, short what, void *base)
{
	event_base_loopbreak(base);
}

void server_run(struct server *server, const struct view_site *site, int stop_fd)
{
	server->site = site;
	server->workers = g_thread_pool_new(job_work, server, WORKERS, true, NULL);
	struct event_base *base = event_base_new();
	struct evhttp *http = evhttp_new(base);
	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
	evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
	evhttp_set_max_body_size(http, 0);
	evhttp_set_timeout(http, IDLE_SECONDS);
	evhttp_set_bevcb(http, stream_new, NULL);
	evhttp_set_gencb(http, on_request, server);
	struct evconnlistener *listener =
		evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, server->socket);
	evhttp_bind_listener(http, listener);
	evconnlistener_set_error_cb(listener, on_accept_error);
	struct event *finished =
		event_new(base, server->finished_fd, EV_READ | EV_PERSIST, on_finished, server);
	event_add(finished, NULL);
	event_base_once(base, stop_fd, EV_READ, on_stop, base, NULL);

	event_base_dispatch(base);

	g_hash_table_foreach(server->working, job_cancel, NULL);
	g_thread_pool_free(server->workers, false, true);
	on_finished(server->finished_fd, EV_READ, server);
	event_free(finished);
	evhttp_free(http);
	event_base_free(base);
}
