// What --json prints.
#pragma once

#include "base/text.h"
#include "cli/options.h"

extern const struct option_group json_options; // Fills a bool.

// Prints a result on stdout, an array's entries one to a line.
void print_json(const json_t *object);
