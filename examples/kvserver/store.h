// A log-structured table in memory. Writes gather in a buffer, which becomes a sorted run when it
// is full, and a background thread merges the runs when there are too many. Thread-safe.
#pragma once

#include <stdint.h>

struct store;

// Starts with the keys below `count`, each with itself as its value. Lasts until the program ends.
struct store *store_open(uint32_t count);

// 0 if the key is absent.
uint32_t lookup(struct store *store, uint32_t key);
void insert(struct store *store, uint32_t key, uint32_t value);
