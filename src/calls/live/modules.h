// Keeping a space's patches in step with the modules that it has loaded.
#pragma once

#include "calls/live/space.h"

// Plans the modules of a process that is not yet traced, so that nothing waits for that later.
void modules_plan(struct engine *engine, pid_t pid);

// Patches the modules that are new, and forgets those that have gone. One that cannot be patched
// gets a notice. `tid` is the thread best used for remote calls, or 0. Fails with
// ERROR_UNSUPPORTED if a module makes probes unsafe in the whole process. May poll.
bool modules_sync(struct space *space, pid_t tid, GError **error);

// Takes the probes out of the functions with these uint32_t ids, and out of the unwatched ones
// that borrow their bytes, and notes it. May poll.
bool modules_drop(struct space *space, const GArray *ids, const char *reason, GError **error);
