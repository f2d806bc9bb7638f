// When a cgroup's CPU limit held processes back. The kernel has only counters for that, which it
// raises as each spell ends, so they are read often and the times are estimates.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/clock.h"
#include "base/text.h"

#define THROTTLE_POLL_NS (4 * NS_PER_MS)

struct throttles *throttles_new(void);
void throttles_free(struct throttles *throttles);

// Watches the process's cgroup and its ancestors, those of them that have a limit.
void throttles_watch(struct throttles *throttles, pid_t pid);
// False if there is nothing to watch.
bool throttles_poll(struct throttles *throttles, uint64_t now_ns);
// Appends [`pid`, from_ns, to_ns] for each recent spell in that time of `watched`'s cgroups.
void throttles_describe(const struct throttles *throttles, pid_t watched, pid_t pid,
			uint64_t from_ns, uint64_t to_ns, json_t *rows);
