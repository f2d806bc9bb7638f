// The kernel's descriptions of its trace events: the `format` files of tracefs.
//
// These come from files that anybody may have made, and libtraceevent's parser is not meant for
// that: it evaluates the whole print line, and prints or crashes on a bad one.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/error.h"

enum field_kind {
	FIELD_ABSENT,
	FIELD_NUMBER,
	FIELD_TEXT, // In place. With a size of 0, up to the record's end.
	FIELD_TEXT_ELSEWHERE, // __data_loc: a length, and an offset from the record's start.
	FIELD_TEXT_AFTER, // __rel_loc: the same from the field's end.
	FIELD_OTHER,
};

struct format_field {
	const char *name;
	uint32_t offset, size;
	uint8_t kind;
	bool is_signed;
};

struct event_format {
	const char *name; // "" for the page header.
	int32_t id; // -1 for the page header.
	const char *print_line;
	struct format_field *fields;
	size_t field_count;
	char *text; // Holds the strings.
};

typedef struct event_format event_format_t;

// Also reads `header_page`. Fails with ERROR_DAMAGED.
struct event_format *event_format_parse(const char *text, size_t size, GError **error);
void event_format_free(struct event_format *format);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(event_format_t, event_format_free)

// All zeroes if there is none of that name.
struct format_field event_format_field(const struct event_format *format, const char *name);

static inline bool format_field_fits(const struct format_field *field, size_t record_size)
{
	return (size_t)field->offset + field->size <= record_size;
}

// Of a number field that fits the record; 0 for an absent one.
static inline int64_t format_field_number(const struct format_field *field, const uint8_t *record)
{
	const uint8_t *at = record + field->offset;
	if (G_LIKELY(field->size == 4)) {
		uint32_t value;
		memcpy(&value, at, sizeof(value));
		return field->is_signed ? (int64_t)(int32_t)value : (int64_t)value;
	}
	if (field->size == 8) {
		int64_t value;
		memcpy(&value, at, sizeof(value));
		return value;
	}
	if (field->size == 2) {
		uint16_t value;
		memcpy(&value, at, sizeof(value));
		return field->is_signed ? (int64_t)(int16_t)value : (int64_t)value;
	}
	if (field->size == 1)
		return field->is_signed ? (int64_t)(int8_t)*at : (int64_t)*at;
	return 0;
}

// Text that ends at a NUL or after `size` bytes.
struct record_text {
	const char *text;
	size_t size;
};

// Of a field that fits the record. Empty if it is no text, or points outside.
static inline struct record_text format_field_text(const struct format_field *field,
						   const uint8_t *record, size_t record_size)
{
	size_t offset = field->offset, size = field->size;
	if (G_LIKELY(field->kind == FIELD_TEXT))
		return (struct record_text){ (const char *)record + offset,
					     size ? size : record_size - offset };
	if (field->kind != FIELD_TEXT_ELSEWHERE && field->kind != FIELD_TEXT_AFTER)
		return (struct record_text){ "", 0 };
	uint32_t locator = format_field_number(field, record);
	offset = (locator & 0xffff) + (field->kind == FIELD_TEXT_AFTER ? offset + size : 0);
	size = locator >> 16;
	if (offset + size > record_size)
		return (struct record_text){ "", 0 };
	return (struct record_text){ (const char *)record + offset, size };
}
