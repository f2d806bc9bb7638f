// The S-expressions of magic-trace's files and options.
#pragma once

#include "base/error.h"
#include "base/text.h"

// One expression, with lists as arrays and atoms as strings. Fails with ERROR_DAMAGED.
json_t *sexp_parse(const char *text, GError **error);

// In a list of `(NAME VALUE)` pairs, the atom that goes with the name; or NULL.
const char *sexp_field(const json_t *record, const char *name);
