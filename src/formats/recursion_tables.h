// Bounds the memory of the tables that tell recursion, of which each thread has one.
//
// Nothing tells that a thread has ended, and a trace can have any number of those. So when the
// tables grow large they all go, and a thread that comes again gets a new one from its stack.
#pragma once

#include "trace/timed_call.h"

// Replaces one lane's table with a blank one, in which the caller must enter its open calls again.
// Other lanes may be left with none. Each of `lanes` begins with its struct recursion, and
// `*entries`, 0 at first, is the sum of their sizes.
void recursion_renew(struct recursion *recursion, uint32_t function_count, GArray *lanes,
		     size_t *entries);
