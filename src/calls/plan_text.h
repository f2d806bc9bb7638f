// A module's code as one run of bytes, from its first executable section to the end of its last.
#pragma once

#include "symbols/module.h"

enum {
	TEXT_MAX_BYTES = 1 << 30,
	TEXT_PAGE_BYTES = 4096,
};

struct text_range {
	uint32_t start, end;
};

struct text {
	uint64_t base; // The address of offset 0.
	uint32_t size;
	const uint8_t *bytes;
	GArray *ranges; // Where there is code: struct text_range, in order.
	uint8_t *copy; // Holds the bytes if they are not in one piece in the file.
};

// False if the module has no code, too much of it, or code that is writable.
bool text_init(struct text *text, struct module *module);
void text_clear(struct text *text);

static inline bool text_same_page(const struct text *text, uint32_t a, uint32_t b)
{
	return (text->base + a) / TEXT_PAGE_BYTES == (text->base + b) / TEXT_PAGE_BYTES;
}

static inline bool text_holds(const struct text *text, int64_t offset)
{
	return offset >= 0 && offset < text->size;
}
