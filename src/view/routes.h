// Which path does what. docs/viewer.md describes each route.
#pragma once

#include "view/request.h"

struct route;

// `path` is what follows the token and its slash. One that is unknown gets a route that says so.
const struct route *route_find(const char *path);
// Whether its work grows with the trace, so that it must keep off the server's thread.
bool route_is_slow(const struct route *route);
// A failure is a reply too.
struct reply route_answer(const struct route *route, struct view_request *request);
