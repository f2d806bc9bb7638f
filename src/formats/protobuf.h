// Appends Protocol Buffers fields to a byte array.
#pragma once

#include <glib.h>
#include <stdint.h>

void protobuf_varint(GByteArray *out, uint64_t value);
void protobuf_number(GByteArray *out, unsigned field, uint64_t value);
// As valid UTF-8.
void protobuf_text(GByteArray *out, unsigned field, const char *text);
// A nested message or packed list: close it with what opening returned.
size_t protobuf_open(GByteArray *out, unsigned field);
void protobuf_close(GByteArray *out, size_t start);
