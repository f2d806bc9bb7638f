// Bounds-checked reading of little-endian bytes from outside. A read past the end yields zero
// and marks the cursor, so a parser reads a whole record and checks once.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/error.h"

struct cursor {
	const uint8_t *data;
	size_t size;
	size_t at;
	const char *what; // Names the bytes in errors.
	bool overrun;
};

static inline struct cursor cursor_over(const void *data, size_t size, const char *what)
{
	return (struct cursor){ .data = data, .size = size, .what = what };
}

static inline size_t cursor_left(const struct cursor *c)
{
	return c->overrun ? 0 : c->size - c->at;
}

// The next `size` bytes, in place and unaligned, or NULL.
static inline const void *cursor_bytes(struct cursor *c, size_t size)
{
	if (G_UNLIKELY(c->overrun || size > c->size - c->at)) {
		c->overrun = true;
		return NULL;
	}
	c->at += size;
	return c->data + c->at - size;
}

// Copies the next `size` bytes, or zeroes.
static inline void cursor_copy(struct cursor *c, void *out, size_t size)
{
	const void *bytes = cursor_bytes(c, size);
	if (bytes)
		memcpy(out, bytes, size);
	else
		memset(out, 0, size);
}

// An unsigned number of 1 to 8 bytes.
static inline uint64_t cursor_uint(struct cursor *c, size_t size)
{
	uint64_t value = 0;
	cursor_copy(c, &value, MIN(size, sizeof(value)));
	return value;
}

static inline uint8_t cursor_u8(struct cursor *c)
{
	return cursor_uint(c, 1);
}

static inline uint16_t cursor_u16(struct cursor *c)
{
	return cursor_uint(c, 2);
}

static inline uint32_t cursor_u32(struct cursor *c)
{
	return cursor_uint(c, 4);
}

static inline uint64_t cursor_u64(struct cursor *c)
{
	return cursor_uint(c, 8);
}

// A cursor over the next `size` bytes, which this one steps over. An overrun marks both.
static inline struct cursor cursor_slice(struct cursor *c, size_t size)
{
	const void *bytes = cursor_bytes(c, size);
	struct cursor slice = cursor_over(bytes, bytes ? size : 0, c->what);
	slice.overrun = c->overrun;
	return slice;
}

// Moves to an offset from the start.
void cursor_seek(struct cursor *c, uint64_t offset);
// A string that ends in NUL, in place; "" past the end.
const char *cursor_string(struct cursor *c);
uint64_t cursor_uleb(struct cursor *c);
int64_t cursor_sleb(struct cursor *c);
// Fails with ERROR_DAMAGED and the offset if any read overran.
bool cursor_check(const struct cursor *c, GError **error);
