// Appends Protocol Buffers fields to a byte array.
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

enum {
	PROTOBUF_VARINT = 0, // Wire types.
	PROTOBUF_BYTES = 2,
	PROTOBUF_MOST_VARINT_BYTES = 10,
};

void protobuf_varint(GByteArray *out, uint64_t value);
void protobuf_number(GByteArray *out, unsigned field, uint64_t value);
// As valid UTF-8.
void protobuf_text(GByteArray *out, unsigned field, const char *text);
// A nested message or packed list: close it with what opening returned.
size_t protobuf_open(GByteArray *out, unsigned field);
void protobuf_close(GByteArray *out, size_t start);

// For hot loops: these write where the caller has made room, and return the end.
static inline uint8_t *protobuf_put_varint(uint8_t *at, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*at++ = value | 0x80;
	*at++ = value;
	return at;
}

static inline uint8_t *protobuf_put_number(uint8_t *at, unsigned field, uint64_t value)
{
	return protobuf_put_varint(protobuf_put_varint(at, field << 3 | PROTOBUF_VARINT), value);
}

// Opens a message of under 16K. Its length gets one byte, and protobuf_put_end() makes room for a
// second if it needs one.
static inline uint8_t *protobuf_put_begin(uint8_t *at, unsigned field)
{
	return protobuf_put_varint(at, field << 3 | PROTOBUF_BYTES) + 1;
}

static inline uint8_t *protobuf_put_end(uint8_t *begin, uint8_t *end)
{
	size_t size = end - begin;
	if (G_UNLIKELY(size >= 0x80))
		memmove(begin + 1, begin, size);
	return protobuf_put_varint(begin - 1, size) + size;
}
