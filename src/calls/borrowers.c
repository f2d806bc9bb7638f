#include "calls/borrowers.h"

#include "calls/plan_data.h"

GArray *borrowers_find(const struct plan *plan, size_t function)
{
	GArray *found = g_array_new(false, false, sizeof(uint32_t));
	g_autofree bool *listed = g_new0(bool, plan->function_count);
	uint32_t first = function;
	g_array_append_val(found, first);
	listed[function] = true;
	for (size_t next = 0; next < found->len; next++) {
		for (size_t i = 0; i < plan->windows->len; i++) {
			const struct window *window =
				&g_array_index(plan->windows, struct window, i);
			if (window->host == g_array_index(found, uint32_t, next) &&
			    !listed[window->function]) {
				listed[window->function] = true;
				g_array_append_val(found, window->function);
			}
		}
	}
	return found;
}
