// The server's socket, and the names by which a request may call it.
#pragma once

#include <stdint.h>

#include "base/error.h"

// A socket that listens and does not block, or -1. The arguments are those of server_new().
int listener_open(const char *address, uint16_t port, bool or_next, GError **error);

// `HOST:PORT`, for a URL.
char *listener_authority(int fd);
bool listener_is_loopback(int fd);

// Whether a Host header that came on the connection `fd` names this server, which was told to
// listen on `address`. That shuts out pages whose own name was made to resolve to this machine.
// Any port will do, since a tunnel changes it.
bool listener_accepts_host(int fd, const char *address, const char *header);
