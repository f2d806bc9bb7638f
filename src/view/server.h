// The viewer's HTTP server. It answers GET requests that carry its token as the first part of the
// path and name this machine as their Host. One thread serves all connections and never waits
// for one; slow routes run on workers, and are cancelled when their client leaves.
#pragma once

#include "view/routes.h"

typedef struct server server_t;

// Listens on `address`, a name or an IP address. With `or_next`, a port in use gives way to the
// next free one. Port 0 is any.
struct server *server_new(const char *address, uint16_t port, bool or_next, GError **error);
void server_free(struct server *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(server_t, server_free)

const char *server_url(const struct server *server);
bool server_is_loopback(const struct server *server);

// Answers until `stop_fd` is readable. SIGPIPE must be ignored.
void server_run(struct server *server, const struct view_site *site, int stop_fd);
