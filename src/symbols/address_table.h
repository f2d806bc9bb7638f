// Flat arrays of structs whose first member is a uint64_t address.
#pragma once

#include <glib.h>
#include <stdint.h>

// Stable, and in linear time.
void address_table_sort(GArray *table);

// How many items of the sorted table start at or before the address.
size_t address_table_rank(const GArray *table, uint64_t address);
