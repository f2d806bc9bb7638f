#include "base/cursor.h"

void cursor_seek(struct cursor *c, uint64_t offset)
{
	if (offset > c->size)
		c->overrun = true;
	else if (!c->overrun)
		c->at = offset;
}

const char *cursor_string(struct cursor *c)
{
	const uint8_t *end = cursor_left(c) ? memchr(c->data + c->at, 0, cursor_left(c)) : NULL;
	if (!end) {
		c->overrun = true;
		return "";
	}
	return cursor_bytes(c, end - (c->data + c->at) + 1);
}

static uint64_t read_leb(struct cursor *c, bool is_signed)
{
	uint64_t value = 0;
	unsigned shift = 0;
	uint8_t byte;
	do {
		byte = cursor_u8(c);
		if (shift < 64) {
			value |= (uint64_t)(byte & 0x7f) << shift;
			shift += 7;
		}
	} while (byte & 0x80);
	if (is_signed && shift < 64 && (byte & 0x40))
		value |= UINT64_MAX << shift;
	return value;
}

uint64_t cursor_uleb(struct cursor *c)
{
	return read_leb(c, false);
}

int64_t cursor_sleb(struct cursor *c)
{
	return (int64_t)read_leb(c, true);
}

bool cursor_check(const struct cursor *c, GError **error)
{
	if (c->overrun)
		return fail_with(error, ERROR_DAMAGED, "%s is cut short at byte %zu of %zu",
				 c->what, c->at, c->size);
	return true;
}
