#include "symbols/address_table.h"

#include <stdbool.h>
#include <string.h>

enum {
	DIGIT_BITS = 11,
	DIGITS = 1 << DIGIT_BITS
};

struct sort_key {
	uint64_t address;
	size_t index;
};

static uint64_t address_of(const GArray *table, size_t item_size, size_t index)
{
	return *(const uint64_t *)(table->data + index * item_size);
}

static void sort_by_digit(const struct sort_key *from, struct sort_key *to, size_t count,
			  unsigned shift)
{
	uint32_t place[DIGITS + 1] = { 0 };
	for (size_t i = 0; i < count; i++)
		place[(from[i].address >> shift) % DIGITS + 1]++;
	for (size_t digit = 1; digit < DIGITS; digit++)
		place[digit] += place[digit - 1];
	for (size_t i = 0; i < count; i++)
		to[place[(from[i].address >> shift) % DIGITS]++] = from[i];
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

	g_autofree struct sort_key *both = g_new0(struct sort_key, 2 * count);
	struct sort_key *keys = both, *spare = both + count;
	for (size_t i = 0; i < count; i++)
		keys[i] = (struct sort_key){ address_of(table, item_size, i), i };
	for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
		if ((varying >> shift) % DIGITS == 0)
			continue;
		sort_by_digit(keys, spare, count, shift);
		struct sort_key *done = spare;
		spare = keys;
		keys = done;
	}
	g_autofree char *items = g_memdup2(table->data, count * item_size);
	for (size_t i = 0; i < count; i++)
		memcpy(table->data + i * item_size, items + keys[i].index * item_size, item_size);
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
