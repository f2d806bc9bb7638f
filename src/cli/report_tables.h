// The tables of calls and samples in `rearview report`, printed from its JSON.
#pragma once

#include <jansson.h>
#include <stdio.h>

// In each, `top` is the most rows to a table, or 0 for all.
void report_print_overview(const json_t *report, FILE *file);
void report_print_functions(const json_t *report, size_t top, FILE *file);
void report_print_tree(const json_t *report, size_t top, FILE *file);
void report_print_function(const json_t *report, size_t top, FILE *file);
void report_print_diff(const json_t *report, size_t top, FILE *file);
