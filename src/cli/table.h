// Tables of text with aligned columns. Cells may hold any bytes.
#pragma once

#include "cli/ui.h"

typedef struct table table_t;

// One heading for each column, then NULL. One that begins with '>' is aligned to the right. If
// all are empty there is no heading row.
struct table *table_new(const char *heading, ...) G_GNUC_NULL_TERMINATED;
void table_free(struct table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(table_t, table_free)

// Fills the next cell, row by row.
void table_cell(struct table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);
// The same with a percentage, which is 0 of a `whole` of 0.
void table_share(struct table *table, uint64_t part, uint64_t whole);
// Of the cell filled last.
void table_style(struct table *table, enum ui_style style);

// The last column is never padded, so long names belong there.
void table_print(const struct table *table, FILE *file);
