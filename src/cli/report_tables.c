#include "cli/report_tables.h"

#include <stdlib.h>

#include "base/units.h"
#include "cli/table.h"
#include "trace/json_fields.h"

enum {
	BAR_WIDTH = 40,
	MOST_INDENT = 40, // Levels; deeper ones show their number.
};

static struct short_text time_of(const json_t *row, const char *key)
{
	return duration_text(field_count(row, key));
}

static struct short_text count_of(const json_t *row, const char *key)
{
	return count_text(field_count(row, key));
}

// Samples have no calls or durations to show.
static bool is_sampled(const json_t *report)
{
	return field_count(report, "samples") && !field_count(report, "calls");
}

static size_t shown_rows(const json_t *rows, size_t top)
{
	return top ? MIN(top, json_array_size(rows)) : json_array_size(rows);
}

static void print_rest(size_t hidden, const char *what, FILE *file)
{
	if (hidden)
		ui_print(file, UI_DIM, "... and %s more %s%s (--top 0 shows all)\n",
			 count_text(hidden).text, what, plural(hidden));
}

static void name_cell(struct table *table, const json_t *row)
{
	table_cell(table, "%s", field_text(row, "module"));
	table_style(table, UI_DIM);
	table_cell(table, "%s", field_text(row, "name"));
}

static uint64_t all_self_ns(const json_t *rows)
{
	uint64_t sum = 0;
	size_t i;
	json_t *row;
	json_array_foreach(rows, i, row)
		sum += field_count(row, "self_ns");
	return sum;
}

static void print_gaps(const json_t *report, FILE *file)
{
	size_t i;
	json_t *gap;
	json_array_foreach(json_object_get(report, "gaps"), i, gap) {
		uint64_t count = field_count(gap, "count"), lost = field_count(gap, "lost");
		enum ui_style style = lost ? UI_YELLOW : UI_DIM;
		ui_print(file, style, "%s: %s time%s", field_text(gap, "kind"),
			 count_text(count).text, plural(count));
		if (field_count(gap, "ns"))
			ui_print(file, style, ", %s in all", time_of(gap, "ns").text);
		if (lost > count)
			ui_print(file, style, ", at least %s events", count_text(lost).text);
		fputc('\n', file);
	}
}

void report_print_overview(const json_t *report, FILE *file)
{
	const json_t *notes = json_object_get(report, "notes");
	const json_t *coverage = json_object_get(report, "coverage");
	size_t functions = json_array_size(json_object_get(report, "functions"));
	size_t threads = json_array_size(json_object_get(report, "threads"));
	ui_print(file, UI_BOLD, "%s", time_of(report, "duration_ns").text);
	if (field_count(report, "from_ns"))
		ui_print(file, UI_PLAIN, " from %s", time_of(report, "from_ns").text);
	ui_print(file, UI_PLAIN, ", %s thread%s", count_text(threads).text, plural(threads));
	uint64_t count = field_count(report, is_sampled(report) ? "samples" : "calls");
	if (functions)
		ui_print(file, UI_PLAIN, ", %s %s%s %s %s function%s", count_text(count).text,
			 is_sampled(report) ? "sample" : "call", plural(count),
			 is_sampled(report) ? "in" : "of", count_text(functions).text,
			 plural(functions));
	if (field_count(coverage, "functions"))
		ui_print(file, UI_PLAIN, " (%s of %s were traced)",
			 count_of(coverage, "traced").text, count_of(coverage, "functions").text);
	fputc('\n', file);
	print_gaps(report, file);
	size_t dropped = json_array_size(json_object_get(notes, "dropped"));
	if (dropped)
		ui_print(
			file, UI_YELLOW,
			"%s hot function%s dropped to keep to the budget; their later time counts as their callers'\n",
			count_text(dropped).text, plural(dropped));
	if (json_is_false(json_object_get(report, "paths_complete")))
		ui_print(
			file, UI_YELLOW,
			"there are too many call paths to keep; later ones count as their caller's own time\n");
}

static void print_function_rows(const json_t *report, const json_t *rows, size_t top, FILE *file)
{
	static const char *const quantiles[] = { "p50_ns", "p99_ns", "p999_ns", "max_ns" };
	bool sampled = is_sampled(report), any_inferred = false;
	uint64_t whole_ns = all_self_ns(json_object_get(report, "functions"));
	g_autoptr(table_t) table =
		sampled ? table_new(">SAMPLES", ">TOTAL", ">TOTAL%", ">SELF", ">SELF%", "MODULE",
				    "FUNCTION", NULL) :
			  table_new(">CALLS", ">TOTAL", ">SELF", ">SELF%", ">P50", ">P99", ">P99.9",
				    ">MAX", "MODULE", "FUNCTION", NULL);
	for (size_t i = 0; i < shown_rows(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		any_inferred |= field_count(row, "inferred") > 0;
		table_cell(table, "%s", count_of(row, sampled ? "samples" : "calls").text);
		table_cell(table, "%s%s", field_count(row, "inferred") ? "~" : "",
			   time_of(row, "total_ns").text);
		if (sampled)
			table_share(table, field_count(row, "total_ns"), whole_ns);
		table_cell(table, "%s", time_of(row, "self_ns").text);
		table_share(table, field_count(row, "self_ns"), whole_ns);
		for (size_t k = 0; !sampled && k < G_N_ELEMENTS(quantiles); k++)
			table_cell(table, "%s", time_of(row, quantiles[k]).text);
		name_cell(table, row);
	}
	fputc('\n', file);
	table_print(table, file);
	print_rest(json_array_size(rows) - shown_rows(rows, top), "function", file);
	if (any_inferred)
		ui_print(file, UI_DIM, "~ includes calls whose start or end was not seen\n");
}

void report_print_functions(const json_t *report, size_t top, FILE *file)
{
	const json_t *rows = json_object_get(report, "functions");
	if (json_array_size(rows))
		print_function_rows(report, rows, top, file);
}

static int largest_first(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
	return (left < right) - (left > right);
}

// A parent is never smaller than its child, so the largest rows form a tree. `ties` is how many
// rows of exactly the returned size fit.
static uint64_t least_shown_ns(const json_t *rows, size_t shown, size_t *ties)
{
	size_t count = json_array_size(rows);
	g_autofree uint64_t *totals = g_new(uint64_t, count);
	for (size_t i = 0; i < count; i++)
		totals[i] = field_count(json_array_get(rows, i), "total_ns");
	qsort(totals, count, sizeof(*totals), largest_first);
	for (*ties = 1; *ties < shown && totals[shown - 1 - *ties] == totals[shown - 1];)
		++*ties;
	return totals[shown - 1];
}

void report_print_tree(const json_t *report, size_t top, FILE *file)
{
	const json_t *rows = json_object_get(report, "tree"), *row;
	size_t shown = shown_rows(rows, top), ties, i;
	if (!shown)
		return;
	uint64_t least_ns = least_shown_ns(rows, shown, &ties), whole_ns = all_self_ns(rows);
	bool sampled = is_sampled(report);
	g_autoptr(table_t) table =
		sampled ? table_new(">TOTAL", ">TOTAL%", ">SELF", "FUNCTION", NULL) :
			  table_new(">CALLS", ">TOTAL", ">TOTAL%", ">SELF", "FUNCTION", NULL);
	json_array_foreach(rows, i, row) {
		uint64_t total_ns = field_count(row, "total_ns"), depth = field_count(row, "depth");
		if (total_ns < least_ns || (total_ns == least_ns && !ties))
			continue;
		ties -= total_ns == least_ns;
		if (!sampled)
			table_cell(table, "%s", count_of(row, "calls").text);
		table_cell(table, "%s", duration_text(total_ns).text);
		table_share(table, total_ns, whole_ns);
		table_cell(table, "%s", time_of(row, "self_ns").text);
		g_autofree char *level =
			depth > MOST_INDENT ? g_strdup_printf("[%zu] ", (size_t)depth) : NULL;
		table_cell(table, "%*s%s%s", 2 * (int)MIN(depth, MOST_INDENT), "",
			   level ? level : "", field_text(row, "name"));
	}
	fputc('\n', file);
	table_print(table, file);
	print_rest(json_array_size(rows) - shown, "path", file);
}

static void print_histogram(const json_t *rows, FILE *file)
{
	uint64_t most = 0;
	size_t i;
	json_t *row;
	json_array_foreach(rows, i, row)
		most = MAX(most, field_count(row, "calls"));
	if (!most)
		return;
	g_autoptr(table_t) table = table_new(">FROM", ">TO", ">CALLS", "", NULL);
	json_array_foreach(rows, i, row) {
		uint64_t calls = field_count(row, "calls");
		g_autofree char *bar = g_strnfill((calls * BAR_WIDTH + most - 1) / most, '#');
		table_cell(table, "%s", time_of(row, "from_ns").text);
		table_cell(table, "%s", time_of(row, "to_ns").text);
		table_cell(table, "%s", count_text(calls).text);
		table_cell(table, "%s", bar);
		table_style(table, UI_CYAN);
	}
	fputc('\n', file);
	table_print(table, file);
}

static void print_neighbours(const json_t *rows, const char *heading, bool sampled, size_t top,
			     FILE *file)
{
	if (!json_array_size(rows))
		return;
	g_autoptr(table_t) table = sampled ? table_new(">TOTAL", "MODULE", heading, NULL) :
					     table_new(">CALLS", ">TOTAL", "MODULE", heading, NULL);
	for (size_t i = 0; i < shown_rows(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		if (!sampled)
			table_cell(table, "%s", count_of(row, "calls").text);
		table_cell(table, "%s", time_of(row, "total_ns").text);
		name_cell(table, row);
	}
	fputc('\n', file);
	table_print(table, file);
	print_rest(json_array_size(rows) - shown_rows(rows, top), "function", file);
}

static void print_slowest(const json_t *rows, size_t top, FILE *file)
{
	if (!json_array_size(rows))
		return;
	g_autoptr(table_t) table = table_new(">RANK", ">SLOWEST", ">START", ">TID", "THREAD", NULL);
	for (size_t i = 0; i < shown_rows(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		table_cell(table, "%zu", i + 1);
		table_cell(table, "%s%s", json_is_true(json_object_get(row, "at_least")) ? "~" : "",
			   time_of(row, "duration_ns").text);
		table_cell(table, "%.6f ms", (double)field_count(row, "start_ns") / 1e6);
		table_cell(table, "%zu", (size_t)field_count(row, "tid"));
		table_cell(table, "%s", field_text(row, "thread"));
	}
	fputc('\n', file);
	table_print(table, file);
}

void report_print_function(const json_t *report, size_t top, FILE *file)
{
	const json_t *detail = json_object_get(report, "function");
	const json_t *matches = json_object_get(detail, "matches"), *row;
	if (!json_array_size(matches)) {
		ui_print(file, UI_PLAIN, "\n%s did not run in this part of the trace\n",
			 field_text(detail, "name"));
		return;
	}
	print_function_rows(report, matches, top, file);
	size_t i;
	json_array_foreach(matches, i, row) {
		if (*field_text(row, "file") && i < shown_rows(matches, top))
			ui_print(file, UI_DIM, "%s is at %s:%zu\n", field_text(row, "name"),
				 field_text(row, "file"), (size_t)field_count(row, "line"));
	}
	print_histogram(json_object_get(detail, "histogram"), file);
	print_neighbours(json_object_get(detail, "callers"), "CALLED FROM", is_sampled(report), top,
			 file);
	print_neighbours(json_object_get(detail, "callees"), "CALLS TO", is_sampled(report), top,
			 file);
	print_slowest(json_object_get(detail, "slowest"), top, file);
}

// The figure, and how it changed.
static void change_cells(struct table *table, const json_t *row, const char *key,
			 struct short_text (*format)(uint64_t))
{
	g_autofree char *change_key = g_strconcat("change_", key, NULL);
	json_int_t change = json_integer_value(json_object_get(row, change_key));
	table_cell(table, "%s", format(field_count(row, key)).text);
	if (change)
		table_cell(table, "%c%s", change > 0 ? '+' : '-', format(llabs(change)).text);
	else
		table_cell(table, "=");
	table_style(table, change > 0 ? UI_RED : change < 0 ? UI_GREEN : UI_DIM);
}

void report_print_diff(const json_t *report, size_t top, FILE *file)
{
	const json_t *rows = json_object_get(report, "diff");
	g_autoptr(table_t) table =
		table_new(">CALLS", ">CHANGE", ">TOTAL", ">CHANGE", ">SELF", ">CHANGE", ">P50",
			  ">CHANGE", "MODULE", "FUNCTION", NULL);
	for (size_t i = 0; i < shown_rows(rows, top); i++) {
		const json_t *row = json_array_get(rows, i);
		change_cells(table, row, "calls", count_text);
		change_cells(table, row, "total_ns", duration_text);
		change_cells(table, row, "self_ns", duration_text);
		change_cells(table, row, "p50_ns", duration_text);
		name_cell(table, row);
	}
	ui_print(file, UI_PLAIN, "Changes from %s, which covers %s\n\n",
		 field_text(report, "other"), time_of(report, "other_duration_ns").text);
	table_print(table, file);
	print_rest(json_array_size(rows) - shown_rows(rows, top), "function", file);
}
