#include "calls/borrowers.h"

#include "calls/plan_data.h"

void borrowers_add(const struct plan *plan, const bool *spared, bool *functions)
{
	for (bool changed = true; changed;) {
		changed = false;
		for (size_t i = 0; i < plan->windows->len; i++) {
			const struct window *window =
				&g_array_index(plan->windows, struct window, i);
			if (window->host != NO_FUNCTION && functions[window->host] &&
			    !functions[window->function] && !spared[window->function])
				changed = functions[window->function] = true;
		}
	}
}
