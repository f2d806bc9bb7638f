// How many calls of each function one thread has on its stack, which tells recursion.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// All zeroes is an empty one. Free `counts` with g_free().
struct open_calls {
	uint32_t *counts;
	size_t size;
};

// Makes sure that `counts` has a place for the function.
static inline void open_calls_admit(struct open_calls *open, uint32_t function)
{
	if (G_UNLIKELY(function >= open->size)) {
		size_t size = (size_t)function + function / 2 + 16;
		open->counts = g_renew(uint32_t, open->counts, size);
		memset(open->counts + open->size, 0, (size - open->size) * sizeof(uint32_t));
		open->size = size;
	}
}

static inline void open_calls_enter(struct open_calls *open, uint32_t function)
{
	open_calls_admit(open, function);
	open->counts[function]++;
}

// Returns whether that was the function's outermost call.
static inline bool open_calls_leave(struct open_calls *open, uint32_t function)
{
	return --open->counts[function] == 0;
}
