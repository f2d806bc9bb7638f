#include "base/pages.h"

#include <string.h>
#include <sys/mman.h>

enum {
	SMALLEST_MAPPED = 256 << 10,
	HUGE_PAGE_BYTES = 2 << 20,
	SMALLEST_GROWN_HUGE = 16 << 20,
};

// The kernel aligns a mapping to huge pages if it is a whole number of them.
static size_t mapped_size(size_t size)
{
	return size < HUGE_PAGE_BYTES ? size : size + -size % HUGE_PAGE_BYTES;
}

static void *map(void *old, size_t old_size, size_t size, size_t smallest_huge)
{
	void *memory = old ? mremap(old, mapped_size(old_size), mapped_size(size), MREMAP_MAYMOVE) :
			     mmap(NULL, mapped_size(size), PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (memory == MAP_FAILED)
		g_error("out of memory for %zu bytes", size);
	if (size >= smallest_huge)
		madvise(memory, mapped_size(size), MADV_HUGEPAGE);
	return memory;
}

void *pages_new(size_t size)
{
	return size < SMALLEST_MAPPED ? g_malloc(size) : map(NULL, 0, size, HUGE_PAGE_BYTES);
}

void *pages_grow(void *memory, size_t old_size, size_t size)
{
	if (size < SMALLEST_MAPPED)
		return g_realloc(memory, size);
	if (old_size >= SMALLEST_MAPPED)
		return map(memory, old_size, size, SMALLEST_GROWN_HUGE);
	void *grown = map(NULL, 0, size, SMALLEST_GROWN_HUGE);
	if (memory)
		memcpy(grown, memory, old_size);
	g_free(memory);
	return grown;
}

void pages_free(void *memory, size_t size)
{
	if (size < SMALLEST_MAPPED)
		g_free(memory);
	else if (memory)
		munmap(memory, mapped_size(size));
}

struct held_pages {
	void *memory;
	size_t size;
};

static void release(void *data)
{
	struct held_pages *held = data;
	pages_free(held->memory, held->size);
	g_free(held);
}

GBytes *pages_to_bytes(void *memory, size_t size, size_t used)
{
	struct held_pages held = { memory, size };
	return g_bytes_new_with_free_func(memory, used, release, g_memdup2(&held, sizeof(held)));
}
