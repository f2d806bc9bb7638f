// Finds each hop its island: five bytes within the reach of a short jump, and in the same page.
#pragma once

#include "calls/x86_64/atlas.h"

// Fills in the islands of `windows`, which are in order and stay so. May widen windows, and add
// some that hold no site. Appends the hops that found none to `stranded`, as struct window.
void islands_place(const struct atlas *atlas, GArray *windows, GArray *stranded);
