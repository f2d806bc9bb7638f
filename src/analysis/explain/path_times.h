// Measures windows of threads' time: how much of each kind went to each call path.
#pragma once

#include "analysis/explain/activity.h"
#include "analysis/explain/census.h"
#include "trace/call_tree.h"

struct path_time {
	uint64_t ns[TIME_KINDS]; // The path's own.
	uint64_t calls;
};

// A time off the CPU, and where it was spent.
struct placed_stretch {
	struct stretch stretch;
	uint32_t node;
};

// The sums over one or more windows.
struct path_times {
	struct call_tree *tree; // Only numbers the paths, and may be shared. Not owned.
	GArray *times; // Of struct path_time, by node.
	GArray *off_cpu; // Of struct placed_stretch.
};

void path_times_init(struct path_times *times, struct call_tree *tree);
void path_times_clear(struct path_times *times);
struct path_time *path_times_at(struct path_times *times, uint32_t node);
// Appends the names of the functions from below the root down to the node.
void path_append_names(json_t *names, const struct trace *trace, const struct call_tree *tree,
		       uint32_t node);

struct path_window {
	uint32_t thread;
	uint64_t from_ns, to_ns;
	// Unless it is NO_FUNCTION, paths start at the outermost call of this function that began
	// at `anchor_ns` or later. That call is the root, and so is any time outside it.
	uint32_t anchor;
	uint64_t anchor_ns;
	struct path_times *into;
};

struct path_timer;

struct path_timer *path_timer_new(const struct activity *activity);
void path_timer_free(struct path_timer *timer);

// Before the first event.
void path_timer_add(struct path_timer *timer, const struct path_window *window);
// Widens a range, which may start empty, to hold every window.
void path_timer_cover(const struct path_timer *timer, uint64_t *from_ns, uint64_t *to_ns);
void path_timer_feed(struct path_timer *timer, const struct event *events, size_t count);
void path_timer_finish(struct path_timer *timer);
