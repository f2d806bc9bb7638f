// A function's code is whole again only when nobody hops through its spare bytes any more.
#pragma once

#include "calls/plan.h"

// Adds to `functions` all that borrow from one of them, directly or not, except the `spared`. Both
// are a flag for each function of the module.
void borrowers_add(const struct plan *plan, const bool *spared, bool *functions);
