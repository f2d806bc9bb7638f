// The parameters of a request. Like a cursor, a query remembers its first fault and yields
// harmless values after it, so a route reads everything and checks once.
#pragma once

#include <stdint.h>

#include "base/error.h"

struct query;

// `text` is what follows the `?`, or NULL.
struct query *query_new(const char *text);
void query_free(struct query *query);

bool query_has(const struct query *query, const char *name);
// These are required. A number is decimal, and below `limit`.
const char *query_text(struct query *query, const char *name);
uint64_t query_number(struct query *query, const char *name, uint64_t limit);
// Numbers joined by commas, as an array of uint32_t.
GArray *query_numbers(struct query *query, const char *name, uint32_t limit);
// The position of the value among the NULL-terminated `choices`.
unsigned query_choice(struct query *query, const char *name, const char *const *choices);

// Fails with ERROR_USAGE if anything was missing or malformed.
bool query_check(const struct query *query, GError **error);
