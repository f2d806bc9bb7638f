// Version 7 lists where each CPU's pages lie only after them. In a cut file they are searched for.
#pragma once

#include "base/cursor.h"

struct dat_extent {
	uint32_t cpu;
	uint64_t offset, size;
};

struct dat_pages {
	uint64_t start, end; // Of the section's content, which may reach beyond the file.
	uint32_t page_size, time_offset;
	bool is_packed, big_endian;
};

// Appends a struct dat_extent for each of at most `most` CPUs, numbered in the order found.
void dat_salvage(struct cursor file, struct dat_pages pages, uint32_t most, GArray *extents);
