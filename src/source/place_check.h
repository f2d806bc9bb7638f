// Whether the places of a watch are what the user meant.
#pragma once

#include "source/source.h"
#include "source/watch.h"

// Fails for an address at which no instruction begins.
bool place_check(const struct watch *watch, struct module *module, const struct watch_place *place,
		 GError **error);
