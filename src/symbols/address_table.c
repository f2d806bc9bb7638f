#include "symbols/address_table.h"

#include <stdbool.h>
#include <string.h>

enum {
	DIGIT_BITS = 11,
	DIGITS = 1 << DIGIT_BITS
};

static uint64_t address_of(const GArray *table, size_t item_size, size_t index)
{
	return *(const uint64_t *)(table->data + index * item_size);
}

static size_t digit_of(const char *item, unsigned shift)
{
	return (*(const uint64_t *)item >> shift) % DIGITS;
}

static void sort_by_digit(const char *from, char *to, size_t count, size_t item_size,
			  unsigned shift)
{
	const char *end = from + count * item_size;
	uint32_t place[DIGITS + 1] = { 0 };
	for (const char *item = from; item < end; item += item_size)
		place[digit_of(item, shift) + 1]++;
	for (size_t digit = 1; digit < DIGITS; digit++)
		place[digit] += place[digit - 1];
	for (const char *item = from; item < end; item += item_size)
		memcpy(to + place[digit_of(item, shift)]++ * item_size, item, item_size);
}

void address_table_sort(GArray *table)
{
	size_t count = table->len, item_size = g_array_get_element_size(table);
	uint64_t varying = 0;
	bool sorted = true;
	for (size_t i = 1; i < count; i++) {
		uint64_t before = address_of(table, item_size, i - 1);
		uint64_t address = address_of(table, item_size, i);
		varying |= before ^ address;
		sorted &= before <= address;
	}
	if (sorted)
		return;

	g_autofree char *spare = g_malloc_n(count, item_size);
	char *from = table->data, *to = spare;
	for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
		if ((varying >> shift) % DIGITS == 0)
			continue;
		sort_by_digit(from, to, count, item_size, shift);
		char *done = to;
		to = from;
		from = done;
	}
	if (from == spare)
		memcpy(table->data, spare, count * item_size);
}

size_t address_table_rank(const GArray *table, uint64_t address)
{
	size_t item_size = g_array_get_element_size((GArray *)table);
	size_t low = 0, high = table->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (address_of(table, item_size, middle) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
