// Whether the places of a watch are what the user meant.
#pragma once

#include "source/source.h"
#include "source/watch.h"

// Fails for an address at which no instruction begins.
bool place_check(const struct watch *watch, struct module *module, const struct watch_place *place,
		 GError **error);

// Warns if the places that watch_resolve() gave for a line are another line's, or a part of it.
void places_warn(struct source_host *host, const struct watch *watch, struct module *module,
		 const GArray *places);
