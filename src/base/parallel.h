// Spreads a piece of work over the CPUs.
#pragma once

#include <stddef.h>

// Calls `work` once for each index below `count`, and returns when all are done. The caller's
// thread takes part, with up to `helpers` others if there are CPUs for them and they can be had.
void parallel_run(size_t count, size_t helpers, void (*work)(void *context, size_t index),
		  void *context);
