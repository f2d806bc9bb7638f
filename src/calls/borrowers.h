// A function's code is whole again only when nobody hops through its spare bytes any more.
#pragma once

#include "calls/plan.h"

// The uint32_t indices of the function and of all that borrow from it, directly or not.
GArray *borrowers_find(const struct plan *plan, size_t function);
