#include "analysis/explain/unusual.h"

#include <math.h>

#include "analysis/explain/waits.h"
#include "base/clock.h"
#include "trace/json_fields.h"

// Interrupts, page faults and a function's first call add less than this to any call.
#define NOISE_NS NS_PER_MS
#define ASKED_NOISE_NS (200 * NS_PER_US)

enum {
	FEWEST_CALLS = 5, // With fewer, nothing is usual.
	ASKED_FACTOR = 20,
	SPREADS = 4, // How far beyond the median, in distances from that to the 90th percentile.
};

struct candidate {
	struct call call;
	uint64_t excess_ns;
};

bool others_quantile(const struct evidence *evidence, const struct call *call, double fraction,
		     uint64_t *ns)
{
	const struct histogram *all = &census_of(evidence->census, call->function)->durations;
	bool counted = !call->start_unseen && !call->end_unseen;
	if (call->sampled || all->count <= counted)
		return false;
	double rank = ceil(fraction * (double)(all->count - counted) - 1e-6);
	*ns = histogram_quantile(all, rank / (double)all->count);
	if (counted && call->duration_ns <= *ns)
		*ns = histogram_quantile(all, (rank + 1) / (double)all->count);
	return true;
}

static uint64_t excess_of(const struct evidence *evidence, const struct call *call,
			  bool asked_about)
{
	uint64_t noise_ns = MIN(NOISE_NS, evidence->end_ns / 10), median_ns, high_ns;
	if ((!asked_about && call->duration_ns < noise_ns) ||
	    !others_quantile(evidence, call, 0.5, &median_ns) ||
	    !others_quantile(evidence, call, 0.9, &high_ns))
		return 0;
	if (asked_about)
		noise_ns = MIN(noise_ns, MAX(ASKED_NOISE_NS, ASKED_FACTOR * median_ns));
	// If slow calls are common, a user who asks still wants to hear about the slowest.
	uint64_t spread_ns = SPREADS * (MAX(high_ns, median_ns) - median_ns);
	if (asked_about)
		spread_ns = MIN(spread_ns, SPREADS * median_ns);
	uint64_t margin_ns = MAX(MAX(noise_ns, median_ns / 2), spread_ns);
	return call->duration_ns > median_ns + margin_ns ? call->duration_ns - median_ns : 0;
}

bool call_stands_out(const struct evidence *evidence, const struct call *call, bool asked_about)
{
	return excess_of(evidence, call, asked_about) > 0;
}

static int largest_excess_first(const void *a, const void *b)
{
	const struct candidate *left = a, *right = b;
	return (left->excess_ns < right->excess_ns) - (left->excess_ns > right->excess_ns);
}

static GArray *find_candidates(const struct evidence *evidence)
{
	// A program that exits leaves its other threads wherever they were waiting.
	const json_t *ending = json_object_get(evidence->notes, "ending");
	bool exited = g_str_equal(field_text(ending, "kind"), "exit");
	GArray *candidates = g_array_new(false, false, sizeof(struct candidate));
	for (uint32_t id = 0; id < trace_function_count(evidence->trace); id++) {
		const struct function_census *function = census_of(evidence->census, id);
		if (!function->slowest || function->durations.count < FEWEST_CALLS)
			continue;
		for (size_t i = 0; i < function->slowest->len; i++) {
			struct call call = g_array_index(function->slowest, struct call, i);
			if (call.idle || call.start_unseen || (call.unfinished && exited))
				continue;
			struct candidate candidate = { call, excess_of(evidence, &call, false) };
			if (!candidate.excess_ns)
				break;
			g_array_append_val(candidates, candidate);
		}
	}
	g_array_sort(candidates, largest_excess_first);
	return candidates;
}

static bool holds(const struct call *outer, const struct call *inner)
{
	return outer->thread == inner->thread && outer->start_ns <= inner->start_ns &&
	       call_end_ns(outer) >= call_end_ns(inner);
}

// Whether the call is, or is a part of, a wait that the program asked for.
static bool is_deliberate(const struct evidence *evidence, const GArray *waits,
			  const struct call *call)
{
	for (size_t i = 0; i < waits->len; i++) {
		const GArray *calls =
			census_of(evidence->census, g_array_index(waits, uint32_t, i))->slowest;
		for (size_t k = 0; calls && k < calls->len; k++) {
			if (holds(&g_array_index(calls, struct call, k), call))
				return true;
		}
	}
	return false;
}

static GArray *deliberate_waits(const struct trace *trace)
{
	GArray *waits = g_array_new(false, false, sizeof(uint32_t));
	for (uint32_t id = 0; id < trace_function_count(trace); id++) {
		enum wait_role role = wait_role_of(trace_function(trace, id)->name);
		if (role == WAIT_ON_PURPOSE || role == WAIT_FOR_WORK)
			g_array_append_val(waits, id);
	}
	return waits;
}

// Of the calls that were slow together, the last to end: a call ends after those inside it, and
// a thread in a chain of waits after those that it waited for.
static struct call last_of_group(const struct candidate *first, const struct candidate *end)
{
	struct call call = first->call;
	for (const struct candidate *other = first + 1; other < end; other++) {
		bool follows = other->excess_ns > first->excess_ns / 2 &&
			       calls_common_ns(&other->call, &first->call) > first->excess_ns / 2 &&
			       call_end_ns(&other->call) > call_end_ns(&call);
		if (follows)
			call = other->call;
	}
	for (const struct candidate *other = first; other < end; other++) {
		if (other->excess_ns && holds(&other->call, &call))
			call = other->call;
	}
	return call;
}

GArray *unusual_calls(const struct evidence *evidence, size_t most)
{
	g_autoptr(GArray) found = find_candidates(evidence);
	g_autoptr(GArray) waits = deliberate_waits(evidence->trace);
	struct candidate *candidates = (struct candidate *)found->data;
	GArray *calls = g_array_new(false, false, sizeof(struct call));
	for (size_t i = 0; i < found->len; i++) {
		while (candidates[i].excess_ns && calls->len < most) {
			struct call call = last_of_group(candidates + i, candidates + found->len);
			for (size_t k = i; k < found->len; k++) {
				if (holds(&call, &candidates[k].call))
					candidates[k].excess_ns = 0;
			}
			if (!is_deliberate(evidence, waits, &call))
				g_array_append_val(calls, call);
		}
	}
	return calls;
}
