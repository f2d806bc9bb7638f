#include "analysis/explain/subject.h"

#include "analysis/explain/unusual.h"
#include "analysis/function_set.h"
#include "trace/json_fields.h"

void subject_clear(struct subject *subject)
{
	g_clear_pointer(&subject->typical, g_array_unref);
}

static GArray *calls_new(void)
{
	return g_array_new(false, false, sizeof(struct call));
}

static int slowest_first(const void *a, const void *b)
{
	const struct call *left = a, *right = b;
	return (left->duration_ns < right->duration_ns) - (left->duration_ns > right->duration_ns);
}

static uint64_t overlap_ns(const struct call *a, const struct call *b)
{
	return a->thread == b->thread ? calls_common_ns(a, b) : 0;
}

// The middle half of the calls that were drawn.
static void choose_typical(const struct evidence *evidence, struct subject *subject)
{
	const struct call *call = &subject->call;
	const struct function_census *function = census_of(evidence->census, call->function);
	subject->calls = function->durations.count + (call->start_unseen || call->end_unseen);
	GArray *typical = subject->typical;
	for (size_t i = 0; function->drawn && i < function->drawn->len; i++) {
		const struct call *other = &g_array_index(function->drawn, struct call, i);
		bool same = other->thread == call->thread && other->start_ns == call->start_ns;
		if (!same && !overlap_ns(call, other))
			g_array_append_vals(typical, other, 1);
	}
	g_array_sort(typical, slowest_first);
	size_t count = typical->len;
	g_array_set_size(typical, count - count / 4);
	if (count > 1)
		g_array_remove_range(typical, 0, (count + 2) / 4);
	subject->has_typical = count && others_quantile(evidence, call, 0.5, &subject->typical_ns);
	if (!subject->has_typical)
		g_array_set_size(typical, 0);
}

static void take_call(const struct evidence *evidence, const struct call *call,
		      struct subject *subject)
{
	subject->kind = call->sampled ? "samples" : "call";
	subject->name = trace_function(evidence->trace, call->function)->name;
	subject->call = *call;
	if (!call->sampled)
		choose_typical(evidence, subject);
	subject->stands_out = !subject->has_typical || call_stands_out(evidence, call, true);
}

static bool check_rank(uint32_t rank, size_t count, const char *what, GError **error)
{
	return rank <= count ||
	       fail_with(error, ERROR_FAILED, "there is no rank %u: the number of %s is %zu", rank,
			 what, count);
}

// Slowest first. NULL if the trace has no such function.
static GArray *slowest_named(const struct evidence *evidence, const char *name, GError **error)
{
	g_autoptr(function_set_t) set = function_set_new(evidence->trace, name, error);
	if (!set || !function_set_check(set, error))
		return NULL;
	const bool *chosen = function_set_flags(set);
	GArray *calls = calls_new();
	for (uint32_t id = 0; id < trace_function_count(evidence->trace); id++) {
		const GArray *slowest = census_of(evidence->census, id)->slowest;
		if (chosen[id] && slowest)
			g_array_append_vals(calls, slowest->data, slowest->len);
	}
	g_array_sort(calls, slowest_first);
	return calls;
}

uint32_t thread_with_id(const struct trace *trace, uint64_t tid)
{
	return tid <= INT32_MAX ? trace_find_thread(trace, (int32_t)tid) : NO_THREAD;
}

// An interval that changes threads is followed back from the one that ends it.
static struct call call_of_hit(const struct trace *trace, const json_t *hit)
{
	uint64_t tid = field_count(hit, field_count(hit, "end_tid") ? "end_tid" : "tid");
	bool stuck = g_str_equal(field_text(hit, "kind"), "stuck");
	return (struct call){ field_count(hit, "time_ns"),
			      field_count(hit, "duration_ns"),
			      thread_with_id(trace, tid),
			      NO_FUNCTION,
			      .end_unseen = json_is_true(json_object_get(hit, "at_least")),
			      .unfinished = stuck };
}

static int longest_hit_first(const void *a, const void *b)
{
	uint64_t left = field_count(*(json_t *const *)a, "duration_ns");
	uint64_t right = field_count(*(json_t *const *)b, "duration_ns");
	return (left < right) - (left > right);
}

static GPtrArray *timed_hits(const struct evidence *evidence, const struct range *range)
{
	GPtrArray *hits = g_ptr_array_new();
	size_t i;
	json_t *hit;
	json_array_foreach(json_object_get(evidence->notes, "hits"), i, hit) {
		struct call call = call_of_hit(evidence->trace, hit);
		uint64_t end_ns = call.start_ns + call.duration_ns;
		if (call.duration_ns && call.thread != NO_THREAD &&
		    range_has_snapshot(range, field_count(hit, "snapshot")) &&
		    range_has_thread(range, call.thread) && call.start_ns < range->to_ns &&
		    end_ns >= range->from_ns)
			g_ptr_array_add(hits, hit);
	}
	g_ptr_array_sort(hits, longest_hit_first);
	return hits;
}

static const json_t *watched_of(const struct evidence *evidence, const json_t *hit)
{
	size_t i;
	json_t *watched;
	json_array_foreach(json_object_get(evidence->notes, "watched"), i, watched) {
		if (g_str_equal(field_text(watched, "trigger"), field_text(hit, "trigger")))
			return watched;
	}
	return NULL;
}

// What may have taken some of that time's calls out of the trace, or NULL.
static const char *cutter_of(const struct evidence *evidence, const struct call *call)
{
	if (call->start_ns < field_count(evidence->notes, "start_ns") ||
	    call->start_ns + call->duration_ns / 20 * 19 > evidence->end_ns)
		return "range";
	return json_object_get(evidence->notes, "filter") ? "filter" : NULL;
}

// The trace's own record of a hit's call. Failing that, the hit's time is explained.
static void find_hit_call(const struct evidence *evidence, struct subject *subject)
{
	struct call timed = subject->call;
	g_autoptr(GArray) calls = slowest_named(evidence, subject->name, NULL);
	const struct call *best = NULL;
	for (size_t i = 0; calls && i < calls->len; i++) {
		const struct call *call = &g_array_index(calls, struct call, i);
		if (overlap_ns(call, &timed) > (best ? overlap_ns(best, &timed) : 0))
			best = call;
	}
	if (calls && calls->len && g_array_index(calls, struct call, 0).sampled) {
		subject->call.function = (best ? best : (struct call *)calls->data)->function;
		subject->call.sampled = true;
	} else if (!census_has_calls(evidence->census) &&
		   json_object_get(evidence->notes, "sampling")) {
		subject->call.sampled = true;
	} else if (cutter_of(evidence, &timed) &&
		   (!best || best->duration_ns < timed.duration_ns / 20 * 19)) {
		subject->cut_by = cutter_of(evidence, &timed);
	} else if (best) {
		take_call(evidence, best, subject);
		if (best->start_unseen && best->start_ns > timed.start_ns)
			subject->missed_ns = best->start_ns - timed.start_ns;
	}
}

// A watched call may have gone on in a tail call, which the trace has as its sibling. Returns
// whether that is nearly all of the hit, and so has become the subject.
static bool take_tail_call(const struct evidence *evidence, const char *name,
			   struct subject *subject)
{
	g_autoptr(GArray) calls = slowest_named(evidence, name, NULL);
	for (size_t i = 0; calls && i < calls->len; i++) {
		const struct call *call = &g_array_index(calls, struct call, i);
		if (!call->start_unseen &&
		    overlap_ns(call, &subject->call) >= subject->call.duration_ns / 20 * 19) {
			take_call(evidence, call, subject);
			return true;
		}
	}
	return false;
}

static void take_hit(const struct evidence *evidence, const json_t *hit, struct subject *subject)
{
	const json_t *watched = watched_of(evidence, hit);
	bool is_interval = g_str_equal(field_text(hit, "kind"), "interval");
	subject->hit = hit;
	subject->kind = is_interval ? "interval" : "call";
	subject->name =
		is_interval && watched ? field_text(watched, "name") : field_text(hit, "function");
	subject->call = call_of_hit(evidence->trace, hit);
	const char *callee = field_text(hit, "tail_call");
	bool is_callee = *callee && take_tail_call(evidence, callee, subject);
	if (*callee && !is_callee)
		subject->kind = "interval";
	else if (!*callee && !is_interval)
		find_hit_call(evidence, subject);
	subject->stands_out = true;
	if (is_callee)
		return;
	// The trigger timed every call, not only those that the rings still hold.
	uint64_t timed = field_count(watched, "timed") + subject->call.unfinished;
	if (timed > MAX(subject->calls, 2)) {
		subject->calls = timed;
		subject->typical_ns = field_count(watched, "p50_ns");
		subject->has_typical = true;
		// What the trace has left of the others may be hits too. The slowest come first.
		uint64_t most_ns = MAX(4 * subject->typical_ns, subject->call.duration_ns / 50);
		while (subject->typical->len &&
		       g_array_index(subject->typical, struct call, 0).duration_ns > most_ns)
			g_array_remove_index(subject->typical, 0);
	}
}

static bool choose_named(const struct evidence *evidence, const struct explain_options *options,
			 uint32_t rank, struct subject *subject, GError **error)
{
	g_autoptr(GArray) calls = slowest_named(evidence, options->function, error);
	if (!calls)
		return false;
	if (!calls->len)
		return fail_with(error, ERROR_FAILED, "%s did not run in this part of the trace",
				 options->function);
	if (!check_rank(rank, calls->len, "its calls", error))
		return false;
	const struct call *call = &g_array_index(calls, struct call, rank - 1);
	// A trigger knows what samples and a short ring cannot tell: when the call began.
	g_autoptr(GPtrArray) hits = timed_hits(evidence, &options->range);
	const char *name = trace_function(evidence->trace, call->function)->name;
	for (size_t i = 0; i < hits->len; i++) {
		struct call timed = call_of_hit(evidence->trace, hits->pdata[i]);
		if (g_str_equal(field_text(hits->pdata[i], "function"), name) &&
		    !g_str_equal(field_text(hits->pdata[i], "kind"), "interval") &&
		    (call->sampled || *field_text(hits->pdata[i], "tail_call") ?
			     i + 1 == rank :
			     overlap_ns(call, &timed) > call->duration_ns / 2)) {
			take_hit(evidence, hits->pdata[i], subject);
			return true;
		}
	}
	take_call(evidence, call, subject);
	return true;
}

// For a trace of the scheduler alone: the longest waits for a CPU.
static GArray *longest_waits(const struct evidence *evidence, const struct range *range)
{
	GArray *waits = calls_new();
	for (uint32_t thread = 0; thread < trace_thread_count(evidence->trace); thread++) {
		const GArray *stretches = activity_of_thread(evidence->activity, thread);
		struct call wait = { .thread = thread, .function = NO_FUNCTION };
		for (size_t i = 0; range_has_thread(range, thread) && i < stretches->len; i++) {
			const struct stretch *stretch =
				&g_array_index(stretches, struct stretch, i);
			if (stretch->state == STATE_RUNNABLE) {
				wait.start_ns = wait.duration_ns ? wait.start_ns : stretch->from_ns;
				wait.duration_ns = stretch->to_ns - wait.start_ns;
				continue;
			}
			if (wait.duration_ns && wait.start_ns < range->to_ns &&
			    stretch->from_ns > range->from_ns)
				g_array_append_val(waits, wait);
			wait.duration_ns = 0;
		}
	}
	g_array_sort(waits, slowest_first);
	return waits;
}

static void take_thread_time(const struct evidence *evidence, const char *kind, struct call call,
			     struct subject *subject)
{
	subject->kind = kind;
	subject->name = trace_thread(evidence->trace, call.thread)->name;
	subject->call = call;
	subject->stands_out = true;
}

static bool choose_unusual(const struct evidence *evidence, const struct range *range,
			   uint32_t rank, struct subject *subject, GError **error)
{
	bool has_calls = census_has_calls(evidence->census);
	struct call sampled = census_most_sampled(evidence->census);
	if (!has_calls && sampled.thread != NO_THREAD) {
		take_thread_time(evidence, "thread", sampled, subject);
		return rank == 1 ||
		       fail_with(error, ERROR_FAILED,
				 "samples show no calls to rank; pick a --function or a --thread");
	}
	g_autoptr(GArray) calls =
		has_calls ? unusual_calls(evidence, rank) : longest_waits(evidence, range);
	if (!calls->len && rank == 1)
		return true;
	if (!check_rank(rank, calls->len, has_calls ? "calls that stand out" : "waits", error))
		return false;
	const struct call *call = &g_array_index(calls, struct call, rank - 1);
	if (has_calls)
		take_call(evidence, call, subject);
	else
		take_thread_time(evidence, "wait", *call, subject);
	return true;
}

static void choose_selected(const struct evidence *evidence, const struct call_place *place,
			    struct subject *subject)
{
	struct call call = { place->start_ns, place->duration_ns, place->thread, place->function,
			     .sampled = !census_has_calls(evidence->census) };
	const GArray *slowest = census_of(evidence->census, place->function)->slowest;
	for (size_t i = 0; slowest && i < slowest->len; i++) {
		const struct call *known = &g_array_index(slowest, struct call, i);
		if (known->thread == call.thread && known->start_ns == call.start_ns &&
		    known->duration_ns == call.duration_ns)
			call = *known; // With its marks.
	}
	take_call(evidence, &call, subject);
}

bool subject_choose(const struct evidence *evidence, const struct explain_options *options,
		    struct subject *subject, GError **error)
{
	uint32_t rank = MAX(options->rank, 1);
	*subject = (struct subject){ .typical = calls_new() };
	if (options->call) {
		subject->chosen_by = "selection";
		choose_selected(evidence, options->call, subject);
		return true;
	}
	if (options->function) {
		subject->chosen_by = "function";
		return choose_named(evidence, options, rank, subject, error);
	}
	g_autoptr(GPtrArray) hits = timed_hits(evidence, &options->range);
	subject->chosen_by = hits->len ? "trigger" : "unusual";
	if (!hits->len)
		return choose_unusual(evidence, &options->range, rank, subject, error);
	if (rank > hits->len && !g_str_equal(field_text(hits->pdata[0], "kind"), "interval")) {
		// Past the calls that fired, the same function's next slowest.
		struct explain_options named = *options;
		const char *callee = field_text(hits->pdata[0], "tail_call");
		named.function = *callee ? callee : field_text(hits->pdata[0], "function");
		subject->chosen_by = "function";
		return choose_named(evidence, &named, rank, subject, error);
	}
	if (!check_rank(rank, hits->len, "the trigger's hits", error))
		return false;
	take_hit(evidence, hits->pdata[rank - 1], subject);
	return true;
}
