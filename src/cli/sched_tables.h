// The scheduler's tables in `rearview report`.
#pragma once

#include <jansson.h>
#include <stdio.h>

// Prints an object that holds sched_report_finish()'s keys, at most `top` rows to a table (0 for
// all). Prints nothing for a trace without scheduler events.
void sched_tables_print(const json_t *report, size_t top, FILE *file);
