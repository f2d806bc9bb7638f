// For each kind of time, a path's extra is its own time less what a typical call spends there.
// Some nodes are then marked as worth naming, and each gets the extra of its subtree that no
// marked node below it has taken. What is too small flows up, in the end to the root.
#include "analysis/explain/causes.h"

#include <math.h>
#include <string.h>

#include "analysis/rows.h"

enum {
	LEAST_SHARE = 50, // A cause has at least one part in so many of all extra time.
	LEAST_BRANCH_SHARE = 10,
	MOST_WITHIN = 3,
};

#define DOMINANT 0.8 // A child with this much of its parent's time stands for it.
#define MAJORITY 0.5

struct share {
	uint64_t own_ns, subtree_ns, left_ns;
	uint32_t largest_child; // The root if it has none.
	uint32_t departure; // The node or ancestor that is new or called more often; or the root.
	uint32_t owner; // The node of the cause that covers it.
	bool marked;
};

struct division {
	const struct comparison *comparison;
	const struct call_node *nodes;
	uint32_t count;
	struct path_time *extra; // By node.
	uint64_t *probes_ns; // By node: the extra time that probes took there.
	uint64_t all_extra_ns;
	GArray *causes;
};

const char *cause_reason_name(enum cause_reason reason)
{
	static const char *const names[] = { "time",   "slower",     "more_calls", "new_path",
					     "probes", "unrecorded", "scattered" };
	return names[reason];
}

static void sum_subtrees(struct share *shares, const struct call_node *nodes, uint32_t count)
{
	for (uint32_t id = count; id-- > 0;) {
		shares[id].subtree_ns += shares[id].own_ns;
		if (id == ROOT_NODE)
			break;
		struct share *parent = &shares[nodes[id].parent];
		parent->subtree_ns += shares[id].subtree_ns;
		if (parent->largest_child == ROOT_NODE ||
		    shares[id].subtree_ns >= shares[parent->largest_child].subtree_ns)
			parent->largest_child = id;
	}
}

static uint32_t descend(const struct share *shares, uint32_t node, double fraction)
{
	double least_ns = MAX((double)shares[node].subtree_ns * fraction, 1);
	for (uint32_t child; (child = shares[node].largest_child) != ROOT_NODE &&
			     (double)shares[child].subtree_ns >= least_ns;)
		node = child;
	return node;
}

uint32_t dominant_path(struct path_times *times, enum time_kind kind, uint64_t *ns)
{
	uint32_t count = call_tree_size(times->tree);
	g_autofree struct share *shares = g_new0(struct share, count);
	for (uint32_t id = 0; id < count; id++)
		shares[id].own_ns = path_times_at(times, id)->ns[kind];
	sum_subtrees(shares, call_tree_nodes(times->tree), count);
	uint32_t node = descend(shares, ROOT_NODE, MAJORITY);
	*ns = shares[node].subtree_ns;
	return node;
}

// Of a call's two probes, about half the cost falls inside it and half on its caller. Takes that
// out of each path's time, and returns it by node.
static uint64_t *remove_probes(struct path_times *times, double call_cost_ns)
{
	uint32_t count = call_tree_size(times->tree);
	uint64_t *removed = g_new0(uint64_t, count);
	for (uint32_t id = 1; id < count; id++) {
		removed[id] += path_times_at(times, id)->calls;
		removed[call_tree_nodes(times->tree)[id].parent] += path_times_at(times, id)->calls;
	}
	for (uint32_t id = 0; id < count; id++) {
		uint64_t *ns = path_times_at(times, id)->ns;
		uint64_t *running_ns = ns[TIME_CPU] ? &ns[TIME_CPU] : &ns[TIME_UNKNOWN];
		removed[id] = fmin((double)removed[id] * call_cost_ns / 2, (double)*running_ns);
		removed[id] = MIN(removed[id], *running_ns);
		*running_ns -= removed[id];
	}
	return removed;
}

static uint64_t beyond(uint64_t ns, uint64_t typical_sum_ns, size_t typical_count)
{
	return ns - MIN(ns, typical_count ? typical_sum_ns / typical_count : 0);
}

// Returns the time that is not extra.
static uint64_t find_extra(struct division *division)
{
	const struct comparison *comparison = division->comparison;
	size_t typical_count = comparison->typical_count;
	division->probes_ns = remove_probes(comparison->slow, comparison->call_cost_ns);
	g_autofree uint64_t *typical_probes_ns =
		remove_probes(comparison->typical, comparison->call_cost_ns);
	uint64_t all_ns = 0;
	for (uint32_t id = 0; id < division->count; id++) {
		const uint64_t *slow = path_times_at(comparison->slow, id)->ns;
		const uint64_t *typical = path_times_at(comparison->typical, id)->ns;
		// Where states are missing, for either side, running is the best guess.
		uint64_t running_ns = typical[TIME_CPU] + typical[TIME_UNKNOWN];
		enum time_kind running =
			slow[TIME_CPU] >= slow[TIME_UNKNOWN] ? TIME_CPU : TIME_UNKNOWN;
		for (enum time_kind kind = 0; kind < TIME_KINDS; kind++) {
			uint64_t usual_ns = kind == TIME_CPU || kind == TIME_UNKNOWN ?
						    (kind == running ? running_ns : 0) :
						    typical[kind];
			division->extra[id].ns[kind] = beyond(slow[kind], usual_ns, typical_count);
			division->all_extra_ns += division->extra[id].ns[kind];
			all_ns += slow[kind];
		}
		uint64_t *probes_ns = &division->probes_ns[id];
		all_ns += *probes_ns;
		*probes_ns = beyond(*probes_ns, typical_probes_ns[id], typical_count);
		division->all_extra_ns += *probes_ns;
	}
	return all_ns - division->all_extra_ns;
}

static enum cause_reason reason_at(const struct division *division, uint32_t node)
{
	const struct comparison *comparison = division->comparison;
	if (!comparison->typical_count)
		return REASON_TIME;
	if (node == ROOT_NODE)
		return REASON_SLOWER;
	double calls = path_times_at(comparison->slow, node)->calls;
	double typical_calls = (double)path_times_at(comparison->typical, node)->calls /
			       (double)comparison->typical_count;
	if (calls > 0 && typical_calls < 0.25)
		return REASON_NEW_PATH;
	return calls >= 2 * typical_calls && calls >= typical_calls + 2 ? REASON_MORE_CALLS :
									  REASON_SLOWER;
}

static void find_departures(const struct division *division, struct share *shares)
{
	for (uint32_t id = 1; id < division->count; id++) {
		enum cause_reason reason = reason_at(division, id);
		shares[id].departure = shares[division->nodes[id].parent].departure;
		if (!shares[id].departure &&
		    (reason == REASON_NEW_PATH || reason == REASON_MORE_CALLS))
			shares[id].departure = id;
	}
}

// Work that a typical call does not do at all is one cause, however it spreads out below.
static void mark_work(const struct division *division, struct share *shares)
{
	for (uint32_t id = 0; id < division->count; id++) {
		struct share *share = &shares[id];
		if (share->subtree_ns < division->all_extra_ns / LEAST_BRANCH_SHARE &&
		    id != ROOT_NODE && share->departure != id)
			continue;
		if (share->departure && share->departure == id)
			shares[descend(shares, id, DOMINANT)].marked = true;
		share->marked |= !share->departure || share->departure == id;
	}
}

static json_t *functions_within(const struct division *division, const struct share *shares,
				uint32_t owner)
{
	const struct trace *trace = division->comparison->trace;
	g_autofree uint64_t *sums = g_new0(uint64_t, trace_function_count(trace) + 1);
	for (uint32_t id = owner + 1; id < division->count; id++) {
		if (shares[id].owner == owner)
			sums[division->nodes[id].function] += shares[id].own_ns;
	}
	json_t *rows = json_array();
	for (uint32_t function = 0; function < trace_function_count(trace); function++) {
		if (sums[function] <= shares[owner].left_ns / LEAST_BRANCH_SHARE)
			continue;
		json_t *row = json_object();
		field_set_text(row, "name", trace_function(trace, function)->name);
		field_set_count(row, "ns", sums[function]);
		json_array_append_new(rows, row);
	}
	rows_sort(rows, "ns");
	while (json_array_size(rows) > MOST_WITHIN)
		json_array_remove(rows, MOST_WITHIN);
	return rows;
}

static void add_marked(struct division *division, struct share *shares, enum time_kind kind)
{
	uint64_t least_ns = MAX(division->all_extra_ns / LEAST_SHARE, 1);
	for (uint32_t id = division->count; id-- > 0;) {
		struct share *share = &shares[id];
		share->left_ns += share->own_ns;
		share->marked &= share->left_ns >= least_ns;
		if (!share->marked && id != ROOT_NODE)
			shares[division->nodes[id].parent].left_ns += share->left_ns;
	}
	for (uint32_t id = 1; id < division->count; id++)
		shares[id].owner =
			shares[id].marked ? id : shares[division->nodes[id].parent].owner;
	for (uint32_t id = 0; id < division->count; id++) {
		const struct share *share = &shares[id];
		if (!share->marked && (id != ROOT_NODE || !share->left_ns))
			continue;
		uint32_t at = share->departure ? share->departure : id;
		struct cause cause = {
			kind, reason_at(division, at), share->left_ns, id, at, NULL
		};
		if (!share->marked || (id == ROOT_NODE && share->own_ns < share->left_ns / 2))
			cause.reason = REASON_SCATTERED;
		if (share->marked)
			cause.within = functions_within(division, shares, id);
		g_array_append_val(division->causes, cause);
	}
}

// For time that the code did not ask for, where it struck matters little.
static void add_whole(struct division *division, const struct share *shares, enum time_kind kind,
		      enum cause_reason reason)
{
	uint32_t node = descend(shares, ROOT_NODE, reason == REASON_PROBES ? 0.4 : DOMINANT);
	struct cause cause = { kind, reason, shares[ROOT_NODE].subtree_ns, node, node, NULL };
	if (cause.ns)
		g_array_append_val(division->causes, cause);
}

static void divide(struct division *division, struct share *shares, enum time_kind kind)
{
	if (kind != TIME_CPU && kind != TIME_UNKNOWN && kind != TIME_BLOCKED) {
		add_whole(division, shares, kind, REASON_TIME);
		return;
	}
	find_departures(division, shares);
	if (kind == TIME_BLOCKED) {
		for (uint32_t id = 0; id < division->count; id++)
			shares[id].marked = true;
	} else {
		mark_work(division, shares);
	}
	add_marked(division, shares, kind);
}

static void cause_clear(void *data)
{
	json_decref(((struct cause *)data)->within);
}

GArray *causes_find(const struct comparison *comparison, uint64_t *usual_ns)
{
	const struct call_tree *tree = comparison->slow->tree;
	uint32_t count = call_tree_size(tree);
	g_autofree struct path_time *extra = g_new0(struct path_time, count);
	g_autofree struct share *shares = g_new(struct share, count);
	struct division division = { comparison, call_tree_nodes(tree), count, extra,
				     .causes = g_array_new(false, false, sizeof(struct cause)) };
	g_array_set_clear_func(division.causes, cause_clear);
	*usual_ns = find_extra(&division);
	// One more round than there are kinds, for the probes.
	for (enum time_kind kind = 0; kind <= TIME_KINDS; kind++) {
		for (uint32_t id = 0; id < count; id++)
			shares[id] = (struct share){ .own_ns = kind < TIME_KINDS ?
								       extra[id].ns[kind] :
								       division.probes_ns[id] };
		sum_subtrees(shares, division.nodes, count);
		if (kind < TIME_KINDS)
			divide(&division, shares, kind);
		else
			add_whole(&division, shares, TIME_TRACER, REASON_PROBES);
	}
	g_free(division.probes_ns);
	return division.causes;
}
