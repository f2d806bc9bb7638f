#include "cli/table.h"

#include "base/text.h"

enum {
	COLUMN_GAP = 2
};

struct column {
	bool right;
	size_t width;
};

struct cell {
	char *text;
	size_t width;
	enum ui_style style;
};

struct table {
	GArray *columns;
	GArray *cells; // The headings first.
	bool has_headings;
};

static size_t text_width(const char *text)
{
	size_t width = 0;
	for (; *text; text = g_utf8_next_char(text)) {
		gunichar c = g_utf8_get_char(text);
		width += c < 0x80 ? 1 : g_unichar_iszerowidth(c) ? 0 : 1 + g_unichar_iswide(c);
	}
	return width;
}

static void cell_clear(void *cell)
{
	g_free(((struct cell *)cell)->text);
}

struct table *table_new(const char *heading, ...)
{
	struct table *table = g_new0(struct table, 1);
	table->columns = g_array_new(false, false, sizeof(struct column));
	table->cells = g_array_new(false, false, sizeof(struct cell));
	g_array_set_clear_func(table->cells, cell_clear);
	va_list args;
	va_start(args, heading);
	for (; heading; heading = va_arg(args, const char *)) {
		struct column column = { .right = *heading == '>' };
		g_array_append_val(table->columns, column);
		table_cell(table, "%s", heading + column.right);
		table_style(table, UI_BOLD);
		table->has_headings |= heading[column.right] != '\0';
	}
	va_end(args);
	return table;
}

void table_free(struct table *table)
{
	if (!table)
		return;
	g_array_unref(table->columns);
	g_array_unref(table->cells);
	g_free(table);
}

void table_cell(struct table *table, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *raw = g_strdup_vprintf(format, args);
	va_end(args);
	struct cell cell = { .text = text_printable(raw) };
	cell.width = text_width(cell.text);
	struct column *column = &g_array_index(table->columns, struct column,
					       table->cells->len % table->columns->len);
	column->width = MAX(column->width, cell.width);
	g_array_append_val(table->cells, cell);
}

void table_share(struct table *table, uint64_t part, uint64_t whole)
{
	table_cell(table, "%.1f%%", whole ? 100.0 * (double)part / (double)whole : 0);
}

void table_style(struct table *table, enum ui_style style)
{
	g_array_index(table->cells, struct cell, table->cells->len - 1).style = style;
}

void table_print(const struct table *table, FILE *file)
{
	size_t columns = table->columns->len;
	size_t owed = 0; // Spaces wait for text to follow, so that no line ends in them.
	for (size_t i = table->has_headings ? 0 : columns; i < table->cells->len; i++) {
		const struct cell *cell = &g_array_index(table->cells, struct cell, i);
		const struct column *column =
			&g_array_index(table->columns, struct column, i % columns);
		size_t padding = column->width - cell->width;
		owed += column->right ? padding : 0;
		if (*cell->text) {
			fprintf(file, "%*s", (int)owed, "");
			ui_print(file, cell->style, "%s", cell->text);
			owed = 0;
		}
		owed += (column->right ? 0 : padding) + COLUMN_GAP;
		if ((i + 1) % columns == 0 || i + 1 == table->cells->len) {
			fputc('\n', file);
			owed = 0;
		}
	}
}
