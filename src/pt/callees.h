// The functions that branches lead to, under numbers of their own until the spans are emitted.
// That keeps source lines, which are slow to read, out of the decoder's way: they load meanwhile.
#pragma once

#include "pt/place.h"

struct callees *callees_new(void);
void callees_free(struct callees *callees);

uint32_t callees_add(struct callees *callees, const struct place *place);

static inline uint32_t place_callee(struct place *place, struct callees *callees)
{
	if (G_UNLIKELY(place->callee == NO_CALLEE))
		place->callee = callees_add(callees, place);
	return place->callee;
}

// Adds them all to the trace. Returns the function id of each; free it with g_free().
uint32_t *callees_resolve(struct callees *callees, struct trace *trace);
