#include "analysis/report.h"

#include "analysis/function_stats.h"
#include "analysis/rows.h"
#include "analysis/sched_report.h"
#include "analysis/slowest.h"
#include "trace/call_tree.h"
#include "trace/json_fields.h"

enum {
	SLOWEST_CALLS = 10
};

struct report {
	struct sink whole; // Sees every event.
	struct sink part; // Sees those in the range.
	const struct trace *trace;
	struct report_options options;
	struct range_filter *filter;
	struct sched_report *sched;
	struct function_stats *stats;
	struct call_tree *tree;
	struct function_set *chosen;
	struct slowest *slowest;
	bool begun;
	uint64_t from_ns;
	uint64_t last_ns;
};

static bool feed(struct sink *sink, const struct event *events, size_t count)
{
	return sink->consume(sink, events, count, NULL);
}

static void start_sched(struct report *report)
{
	const struct range *range = &report->options.range;
	sched_report_free(report->sched);
	report->sched = sched_report_new(
		report->trace,
		&(struct sched_report_options){ report->from_ns, range->to_ns,
						report->options.antagonists_tid, range->threads,
						range->thread_count });
}

// A trace that was cut from another says where it starts, before its first event.
static void begin(struct report *report)
{
	report->begun = true;
	uint64_t start_ns = field_count(trace_notes(report->trace), "start_ns");
	if (start_ns <= report->from_ns)
		return;
	report->from_ns = start_ns;
	start_sched(report);
}

static bool consume_whole(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	struct report *report = (struct report *)sink;
	if (!report->begun)
		begin(report);
	if (!range_is_all(&report->options.range)) {
		for (size_t i = 0; i < count; i++)
			report->last_ns = MAX(report->last_ns, events[i].time_ns);
	}
	return feed(range_filter_sink(report->filter), events, count) &&
	       feed(sched_report_sink(report->sched), events, count);
}

static bool consume_part(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct report *report = (struct report *)((char *)sink - offsetof(struct report, part));
	return feed(function_stats_sink(report->stats), events, count) &&
	       (!report->tree || feed(call_tree_sink(report->tree), events, count)) &&
	       (!report->slowest || feed(slowest_sink(report->slowest), events, count));
}

struct report *report_new(const struct trace *trace, const struct report_options *options,
			  GError **error)
{
	g_autoptr(report_t) report = g_new0(struct report, 1);
	report->whole.consume = consume_whole;
	report->part.consume = consume_part;
	report->trace = trace;
	report->options = *options;
	if (options->function) {
		report->chosen = function_set_new(trace, options->function, error);
		if (!report->chosen)
			return NULL;
		report->slowest = slowest_new(report->chosen, SLOWEST_CALLS);
	}
	if (options->function || options->tree)
		report->tree = call_tree_new(trace);
	struct range *range = &report->options.range;
	report->filter = range_filter_new(range, &report->part);
	report->stats = function_stats_new(trace);
	report->from_ns = range->from_ns;
	start_sched(report);
	return g_steal_pointer(&report);
}

void report_free(struct report *report)
{
	if (!report)
		return;
	range_filter_free(report->filter);
	sched_report_free(report->sched);
	function_stats_free(report->stats);
	call_tree_free(report->tree);
	slowest_free(report->slowest);
	function_set_free(report->chosen);
	g_free(report);
}

struct sink *report_sink(struct report *report)
{
	return &report->whole;
}

struct call_counter *report_counter(struct report *report)
{
	bool sums_only = !report->tree && range_is_all(&report->options.range);
	return sums_only ? function_stats_counter(report->stats) : NULL;
}

static json_t *short_function_json(const struct trace *trace, uint32_t id)
{
	const struct trace_function *function = trace_function(trace, id);
	return json_pack("{so so}", "name", text_json(function->name), "module",
			 text_json(function->module));
}

// Flat, parents first, since a tree can be deeper than a JSON parser allows.
static json_t *tree_rows(const struct trace *trace, const struct call_tree *tree)
{
	json_t *rows = json_array();
	for (uint32_t id = ROOT_NODE; (id = call_tree_next(tree, id, false)) != NO_NODE;) {
		const struct call_node *node = &call_tree_nodes(tree)[id];
		json_t *row = short_function_json(trace, node->function);
		field_set_count(row, "depth", node->depth - 1);
		field_set_count(row, "calls", node->calls);
		field_set_count(row, "total_ns", node->total_ns);
		field_set_count(row, "self_ns", node->self_ns);
		json_array_append_new(rows, row);
	}
	return rows;
}

// The functions that call the chosen ones, or that these call. Time counts where it enters the
// outermost chosen call, and where it leaves the innermost.
static json_t *neighbour_rows(const struct report *report, const bool *chosen, bool callers)
{
	const struct call_node *nodes = call_tree_nodes(report->tree);
	uint32_t size = call_tree_size(report->tree), count = trace_function_count(report->trace);
	g_autofree struct call_node *sums = g_new0(struct call_node, count);
	// By node: whether it or an ancestor is chosen, and the time in chosen calls below it.
	g_autofree bool *within = g_new0(bool, size);
	g_autofree uint64_t *chosen_ns = g_new0(uint64_t, size);
	for (uint32_t id = size - 1; id > ROOT_NODE; id--)
		chosen_ns[nodes[id].parent] +=
			chosen[nodes[id].function] ? nodes[id].total_ns : chosen_ns[id];
	for (uint32_t id = 1; id < size; id++) {
		const struct call_node *node = &nodes[id], *parent = &nodes[node->parent];
		within[id] = within[node->parent] || chosen[node->function];
		if (node->parent == ROOT_NODE || !chosen[(callers ? node : parent)->function])
			continue;
		struct call_node *sum = &sums[(callers ? parent : node)->function];
		sum->depth = 1;
		sum->calls += node->calls;
		if (callers ? !within[node->parent] : !chosen[node->function])
			sum->total_ns += node->total_ns - (callers ? 0 : chosen_ns[id]);
	}
	json_t *rows = json_array();
	for (uint32_t function = 0; function < count; function++) {
		if (!sums[function].depth)
			continue;
		json_t *row = short_function_json(report->trace, function);
		field_set_count(row, "calls", sums[function].calls);
		field_set_count(row, "total_ns", sums[function].total_ns);
		json_array_append_new(rows, row);
	}
	rows_sort(rows, "total_ns");
	return rows;
}

static json_t *slowest_rows(const struct report *report)
{
	json_t *rows = json_array();
	const GArray *calls = slowest_calls(report->slowest);
	for (size_t i = 0; i < calls->len; i++) {
		const struct slow_call *call = &g_array_index(calls, struct slow_call, i);
		const struct trace_thread *thread = trace_thread(report->trace, call->thread);
		json_t *row = json_pack("{si so sb}", "tid", thread->tid, "thread",
					text_json(thread->name), "at_least", call->at_least);
		field_set_count(row, "start_ns", call->start_ns);
		field_set_count(row, "duration_ns", call->duration_ns);
		json_array_append_new(rows, row);
	}
	return rows;
}

static json_t *function_detail(const struct report *report, const json_t *functions)
{
	const bool *chosen = function_set_flags(report->chosen);
	json_t *matches = json_array(), *row;
	size_t i;
	json_array_foreach(functions, i, row) {
		if (chosen[field_count(row, "id")])
			json_array_append(matches, row);
	}
	return json_pack("{so so so so so so}", "name", text_json(report->options.function),
			 "matches", matches, "histogram",
			 histogram_json(slowest_histogram(report->slowest)), "callers",
			 neighbour_rows(report, chosen, true), "callees",
			 neighbour_rows(report, chosen, false), "slowest", slowest_rows(report));
}

static void add_paths(const struct report *report, json_t *result)
{
	call_tree_finish(report->tree);
	g_autoptr(call_tree_t) part = NULL;
	if (report->chosen) {
		json_object_set_new(result, "function",
				    function_detail(report, json_object_get(result, "functions")));
		part = call_tree_part(report->tree, function_set_flags(report->chosen), UINT32_MAX);
	}
	if (report->options.tree)
		json_object_set_new(result, "tree",
				    tree_rows(report->trace, part ? part : report->tree));
	json_object_set_new(result, "paths_complete",
			    json_boolean(!call_tree_is_full(report->tree)));
}

static void add_overview(const struct report *report, json_t *result)
{
	json_t *notes = trace_notes(report->trace);
	const struct range *range = &report->options.range;
	uint64_t end_ns = MAX(report->last_ns, function_stats_last_ns(report->stats));
	end_ns = MIN(MAX(end_ns, field_count(notes, "duration_ns")), range->to_ns);
	field_set_count(result, "from_ns", report->from_ns);
	field_set_count(result, "duration_ns", MAX(end_ns, report->from_ns) - report->from_ns);
	function_stats_summarise(report->stats, result);
	json_t *coverage = json_object(), *noted = json_object_get(notes, "coverage");
	json_object_update(coverage, noted);
	field_set_count(coverage, "functions", field_count(noted, "functions"));
	field_set_count(coverage, "traced", field_count(noted, "traced"));
	json_object_set_new(result, "coverage", coverage);
	json_object_set_new(result, "notes", json_deep_copy(notes));
	json_t *warnings = json_array();
	for (size_t i = 0; i < trace_warnings(report->trace)->len; i++)
		json_array_append_new(warnings, text_json(trace_warnings(report->trace)->pdata[i]));
	json_object_set_new(result, "warnings", warnings);
}

json_t *report_finish(struct report *report, GError **error)
{
	if (!report->begun)
		begin(report);
	if (report->chosen && !function_set_check(report->chosen, error))
		return NULL;
	// Calls that went to the counter may be what the trace ends with.
	feed(sched_report_sink(report->sched),
	     &(struct event){ function_stats_last_ns(report->stats), .kind = EVENT_END }, 1);
	g_autoptr(json_t) sched = sched_report_finish(report->sched, error);
	if (!sched)
		return NULL;
	json_t *result = json_object(), *functions = function_stats_rows(report->stats);
	add_overview(report, result);
	rows_sort(functions, "self_ns");
	json_object_set_new(result, "functions", functions);
	if (report->tree)
		add_paths(report, result);
	json_object_update_missing(result, sched);
	return result;
}
