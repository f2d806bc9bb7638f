// Reads the DWARF of a catalog's modules on a thread of its own. That can take seconds, or a
// download, and no thread of the program can start, end or take a signal while the keeper is busy.
#pragma once

#include "calls/live/catalog.h"

// NULL if no thread can be had. Free it before the catalog; that waits for the module at hand.
struct preload *preload_new(const struct catalog *catalog);
void preload_free(struct preload *preload);

// Starts on the modules that are new, and waits a moment for those. Returns whether all are read.
bool preload_step(struct preload *preload);
