// Tables as JSON arrays of objects.
#pragma once

#include "trace/json_fields.h"

// Orders an array of objects by a key: numbers by magnitude, largest first, and text from A.
void rows_sort(json_t *rows, const char *key);
// Pairs the function rows of two reports: each row has the `other_` figures, and the changes from
// those. The largest change of self time comes first.
json_t *rows_diff(const json_t *rows, const json_t *other_rows);
