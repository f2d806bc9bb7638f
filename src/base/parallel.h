// Spreads a piece of work over the CPUs.
#pragma once

#include "base/error.h"

// Calls `work` once for each index below `count`, and returns when all are done. The caller's
// thread takes part, with up to `helpers` others if there are CPUs for them and they can be had.
void parallel_run(size_t count, size_t helpers, void (*work)(void *context, size_t index),
		  void *context);

// The same, but no more work begins once some has failed. Gives the first error.
bool parallel_try(size_t count, size_t helpers,
		  bool (*work)(void *context, size_t index, GError **error), void *context,
		  GError **error);
