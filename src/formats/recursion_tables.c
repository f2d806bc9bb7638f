#include "formats/recursion_tables.h"

enum {
	MOST_ENTRIES = 1 << 23
};

static void drop(struct recursion *recursion, size_t *entries)
{
	*entries -= recursion->size;
	g_free(recursion->until_ns);
	*recursion = (struct recursion){ 0 };
}

void recursion_renew(struct recursion *recursion, uint32_t function_count, GArray *lanes,
		     size_t *entries)
{
	drop(recursion, entries);
	if (*entries > MOST_ENTRIES) {
		size_t lane_bytes = g_array_get_element_size(lanes);
		for (size_t i = 0; i < lanes->len; i++)
			drop((void *)(lanes->data + i * lane_bytes), entries);
	}
	recursion->size = (size_t)function_count + function_count / 4 + 16;
	recursion->until_ns = g_new0(uint64_t, recursion->size);
	*entries += recursion->size;
}
