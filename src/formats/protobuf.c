#include "formats/protobuf.h"

#include "base/text.h"

void protobuf_varint(GByteArray *out, uint64_t value)
{
	uint8_t bytes[PROTOBUF_MOST_VARINT_BYTES];
	g_byte_array_append(out, bytes, protobuf_put_varint(bytes, value) - bytes);
}

void protobuf_number(GByteArray *out, unsigned field, uint64_t value)
{
	protobuf_varint(out, field << 3 | PROTOBUF_VARINT);
	protobuf_varint(out, value);
}

void protobuf_text(GByteArray *out, unsigned field, const char *text)
{
	g_autofree char *valid = text_valid(text);
	size_t start = protobuf_open(out, field);
	g_byte_array_append(out, (const uint8_t *)valid, strlen(valid));
	protobuf_close(out, start);
}

size_t protobuf_open(GByteArray *out, unsigned field)
{
	protobuf_varint(out, field << 3 | PROTOBUF_BYTES);
	return out->len;
}

void protobuf_close(GByteArray *out, size_t start)
{
	size_t size = out->len - start;
	uint8_t prefix[PROTOBUF_MOST_VARINT_BYTES];
	size_t prefix_size = protobuf_put_varint(prefix, size) - prefix;
	g_byte_array_set_size(out, out->len + prefix_size);
	memmove(out->data + start + prefix_size, out->data + start, size);
	memcpy(out->data + start, prefix, prefix_size);
}
