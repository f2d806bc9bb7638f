// The modules that a recording has met, and what it does with each of their functions. A module
// is planned once, and its functions keep their ids, however many processes load it.
#pragma once

#include "calls/image.h"
#include "source/source.h"
#include "symbols/module.h"

enum {
	MOST_WATCHES = 64
};

struct unit {
	struct module *module;
	struct plan *plan; // NULL if nothing in the module is patched.
	const struct module_function *functions;
	size_t function_count; // 0 if nothing in the module is selected.
	uint32_t first_id; // Of its functions. Its points have the ids after theirs.
	uint8_t *selection; // IMAGE_ bits for each function.
	uint8_t *patched; // Those of them that some process has been given.
	GArray *points; // Of struct image_point.
	GArray *tail_calls; // Of struct image_tail_call.
};

// Which watches a function or point serves, a bit for each.
struct watchers {
	uint64_t entries, exits;
	uint64_t as_callee; // Those of both that have it only as the target of a tail call.
	const char *name; // Lasts for ever. NULL without `as_callee`.
};

struct catalog *catalog_new(const struct source_options *options, struct source_host *host,
			    GError **error);
void catalog_free(struct catalog *catalog);

// A module that a process has loaded.
struct arrival {
	struct module *module;
	bool is_main;
};

// Plans those of the modules that are new, side by side.
void catalog_add(struct catalog *catalog, const struct arrival *arrivals, size_t count);
// NULL if the module has not been added. The unit lasts as long as the catalog.
const struct unit *catalog_unit(const struct catalog *catalog, const struct module *module);

// Another thread may call these two.
// One more than the highest id.
uint32_t catalog_id_limit(struct catalog *catalog);
// NULL if the id is no function's.
const struct unit *catalog_function(struct catalog *catalog, uint32_t id, size_t *index);

// Fails if the modules so far have places for the triggers, but too few of them can be watched.
bool catalog_check_watches(const struct catalog *catalog, GError **error);
bool catalog_has_watchers(const struct catalog *catalog);
struct watchers catalog_watchers(const struct catalog *catalog, uint32_t id);

// How many functions were selected, traced and left alone, and why, as the `coverage` note.
json_t *catalog_coverage(const struct catalog *catalog);
// The --only patterns that have matched nothing, or NULL.
char *catalog_unmatched(const struct catalog *catalog);

// The function whose frame an instruction runs in, if calls of it are recorded.
bool unit_frame_id(const struct unit *unit, uint64_t address, uint32_t *id);
