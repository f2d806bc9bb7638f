// Reads the DWARF of modules on a thread of its own. That can take seconds, or a download, and no
// thread of the program can start, end or take a signal while the keeper is busy.
#pragma once

#include "symbols/module.h"

// NULL if no thread can be had.
struct preload *preload_new(void);
// Waits for the module at hand.
void preload_free(struct preload *preload);

// Does nothing the second time. The module must outlast `preload`.
void preload_add(struct preload *preload, struct module *module);
// Whether all that were added are read.
bool preload_is_done(const struct preload *preload);
