#include "sched/byte_order.h"

enum {
	WORD = 4
};

static void reverse(uint8_t *bytes, size_t room, size_t offset, size_t size)
{
	for (size_t i = 0; offset + size <= room && i < size / 2; i++) {
		uint8_t byte = bytes[offset + i];
		bytes[offset + i] = bytes[offset + size - 1 - i];
		bytes[offset + size - 1 - i] = byte;
	}
}

static void turn_fields(const struct format_set *formats, uint8_t *record, size_t size)
{
	reverse(record, size, formats->id_offset, sizeof(uint16_t));
	const struct known_event *known = format_set_find(formats, record, size);
	for (size_t i = 0; known && i < known->format->field_count; i++) {
		const struct format_field *field = &known->format->fields[i];
		if (field->offset != formats->id_offset && field->kind != FIELD_TEXT &&
		    field->kind != FIELD_OTHER)
			reverse(record, size, field->offset, field->size);
	}
}

// Returns how many bytes the record takes. Bit fields begin at the other end of their word.
static size_t turn_header(uint8_t *record, size_t room)
{
	struct cursor c = cursor_over(record, room, "ring-buffer page");
	uint32_t header = cursor_ordered(&c, WORD, true), length = cursor_ordered(&c, WORD, true);
	uint32_t type = header >> PAGE_DELTA_BITS;
	header = header << PAGE_TYPE_BITS | type;
	memcpy(record, &header, WORD);
	if (type && type <= PAGE_LONGEST_SHORT_RECORD)
		return WORD + (size_t)type * WORD;
	reverse(record, room, WORD, WORD);
	return type > PAGE_PADDING ? 2 * (size_t)WORD :
				     WORD + (((size_t)length + WORD - 1) / WORD * WORD);
}

void page_from_big_endian(const struct page_layout *layout, const struct format_set *formats,
			  uint8_t *page, size_t size)
{
	reverse(page, size, layout->time_offset, sizeof(uint64_t));
	reverse(page, size, layout->commit_offset, layout->commit_size);
	struct ftrace_page walk = ftrace_page_open(layout, page, size);
	size_t end = layout->data_offset + walk.records.size;
	reverse(page, size, end, layout->commit_size); // Any count of lost events.
	for (size_t at = layout->data_offset; at + WORD <= end;)
		at += turn_header(page + at, end - at);
	size_t length = 0;
	for (const uint8_t *record; (record = ftrace_page_next(&walk, &length));)
		turn_fields(formats, page + (record - page), length);
}
