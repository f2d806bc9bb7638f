#include "view/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/io.h"

enum {
	PORTS_TO_TRY = 100
};

struct endpoint {
	char host[NI_MAXHOST];
	char port[NI_MAXSERV];
};

static struct endpoint local_endpoint(int fd)
{
	struct endpoint endpoint = { 0 };
	struct sockaddr_storage address;
	socklen_t size = sizeof(address);
	if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
		getnameinfo((struct sockaddr *)&address, size, endpoint.host, sizeof(endpoint.host),
			    endpoint.port, sizeof(endpoint.port), NI_NUMERICHOST | NI_NUMERICSERV);
	// An IPv4 client of a socket that listens on `::`.
	static const char mapped[] = "::ffff:";
	if (g_str_has_prefix(endpoint.host, mapped))
		memmove(endpoint.host, endpoint.host + strlen(mapped),
			sizeof(endpoint.host) - strlen(mapped));
	return endpoint;
}

// -1, with errno set, on failure.
static int listen_at(const struct addrinfo *info, uint16_t port)
{
	if (info->ai_family == AF_INET6)
		((struct sockaddr_in6 *)info->ai_addr)->sin6_port = htons(port);
	else
		((struct sockaddr_in *)info->ai_addr)->sin_port = htons(port);
	g_auto(scoped_fd) fd =
		socket(info->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int on = 1;
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
	    bind(fd, info->ai_addr, info->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return g_steal_fd(&fd);
}

int listener_open(const char *address, uint16_t port, bool or_next, GError **error)
{
	struct addrinfo *info = NULL;
	int status =
		getaddrinfo(address, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &info);
	if (status) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_USAGE,
			"cannot listen on %s: %s; give an address of this machine, without a port",
			address, gai_strerror(status));
		return -1;
	}
	int fd = listen_at(info, port);
	for (int i = 1; fd < 0 && errno == EADDRINUSE && or_next && i < PORTS_TO_TRY; i++)
		fd = listen_at(info, port + i);
	if (fd < 0 && errno == EADDRINUSE)
		g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
			    "port %u of %s is in use; choose another, or 0 for any free one", port,
			    address);
	else if (fd < 0)
		error_set_errno(error, "cannot listen on port %u of %s", port, address);
	freeaddrinfo(info);
	return fd;
}

char *listener_authority(int fd)
{
	struct endpoint local = local_endpoint(fd);
	if (g_str_equal(local.host, "0.0.0.0") || g_str_equal(local.host, "::"))
		return g_strdup_printf("%s:%s", g_get_host_name(), local.port);
	return g_strdup_printf(strchr(local.host, ':') ? "[%s]:%s" : "%s:%s", local.host,
			       local.port);
}

bool listener_is_loopback(int fd)
{
	struct endpoint local = local_endpoint(fd);
	return g_str_has_prefix(local.host, "127.") || g_str_equal(local.host, "::1");
}

// The header without its port and brackets, or NULL if it has more than those.
static char *header_host(const char *header)
{
	bool bracketed = header[0] == '[';
	const char *start = header + bracketed;
	size_t length = strcspn(start, bracketed ? "]" : ":");
	if (bracketed && !start[length])
		return NULL;
	const char *rest = start + length + bracketed;
	if (*rest && (*rest != ':' || rest[1 + strspn(rest + 1, "0123456789")]))
		return NULL;
	return g_ascii_strdown(start, length);
}

bool listener_accepts_host(int fd, const char *address, const char *header)
{
	g_autofree char *host = header ? header_host(header) : NULL;
	if (!host || !*host)
		return false;
	struct endpoint local = local_endpoint(fd);
	bool everywhere = g_str_equal(address, "0.0.0.0") || g_str_equal(address, "::");
	const char *names[] = { "localhost", "127.0.0.1", "::1",
				local.host,  address,	  everywhere ? g_get_host_name() : "" };
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (g_ascii_strcasecmp(host, names[i]) == 0)
			return true;
	return false;
}
