#include "cli/profile_table.h"

#include <string.h>

#include "base/units.h"
#include "cli/standard_output.h"
#include "cli/table.h"

struct row {
	const struct trace_function *function;
	uint64_t self, total;
};

static int compare_rows(const void *left, const void *right)
{
	const struct row *a = left, *b = right;
	if (a->self != b->self)
		return a->self < b->self ? 1 : -1;
	if (a->total != b->total)
		return a->total < b->total ? 1 : -1;
	return strcmp(a->function->name, b->function->name);
}

void profile_table_print(struct function_stats *stats, const struct trace *trace, size_t most)
{
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct row));
	uint64_t samples = 0;
	for (uint32_t id = 0; id < trace_function_count(trace); id++) {
		const struct function_totals *totals = function_stats_get(stats, id);
		struct row row = { trace_function(trace, id), totals->self_samples,
				   totals->samples };
		samples += row.self;
		if (row.total)
			g_array_append_val(rows, row);
	}
	if (!samples)
		return;
	g_array_sort(rows, compare_rows);

	size_t shown = most ? MIN(most, rows->len) : rows->len;
	g_autoptr(table_t) table =
		table_new(">SELF", ">TOTAL", ">SAMPLES", "MODULE", "FUNCTION", NULL);
	for (size_t i = 0; i < shown; i++) {
		const struct row *row = &g_array_index(rows, struct row, i);
		table_share(table, row->self, samples);
		table_style(table, row->self * 10 >= samples ? UI_BOLD : UI_PLAIN);
		table_share(table, row->total, samples);
		table_cell(table, "%s", count_text(row->self).text);
		table_cell(table, "%s", row->function->module);
		table_style(table, UI_DIM);
		table_cell(table, "%s", row->function->name);
	}
	table_print(table, stdout);
	if (shown < rows->len)
		ui_print(stdout, UI_DIM, "and %s more; --top 0 shows all\n",
			 count_text(rows->len - shown).text);
	stdout_flush();
}
