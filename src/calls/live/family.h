// Attaching to a running process and the descendants that it has already.
#pragma once

#include "calls/live/engine.h"

// Fails only for the process itself. A child that is left out gets a notice.
bool family_attach(struct engine *engine, pid_t pid, GError **error);
