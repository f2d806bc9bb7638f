// Reads the trace up to three times, and keeps only the thread states in memory: to pick the
// subject, to measure it and its typical calls, and to see what the threads behind its waits did.
#include "analysis/explain.h"

#include "analysis/explain/causes.h"
#include "analysis/explain/caveats.h"
#include "analysis/explain/culprits.h"
#include "analysis/explain/last_moments.h"
#include "analysis/explain/pass.h"
#include "analysis/rows.h"

typedef struct inquiry {
	const struct trace *trace;
	struct event_feed *feed;
	const struct explain_options *options;
	struct census *census;
	struct activity *activity;
	json_t *notes;
	struct evidence evidence;
	struct subject subject;
	struct call_tree *tree;
	struct path_times slow, typical;
	struct path_timer *timer;
	struct wake_guess *guess;
	bool guessing; // In this reading.
	struct last_moments *moments;
} inquiry_t;

static void inquiry_clear(struct inquiry *inquiry)
{
	wake_guess_free(inquiry->guess);
	last_moments_free(inquiry->moments);
	path_timer_free(inquiry->timer);
	path_times_clear(&inquiry->slow);
	path_times_clear(&inquiry->typical);
	call_tree_free(inquiry->tree);
	subject_clear(&inquiry->subject);
	activity_free(inquiry->activity);
	census_free(inquiry->census);
	json_decref(inquiry->notes);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(inquiry_t, inquiry_clear)

static void take_for_census(void *context, const struct event *events, size_t count)
{
	struct inquiry *inquiry = context;
	census_feed(inquiry->census, events, count);
	activity_feed(inquiry->activity, events, count);
}

static bool pick_subject(struct inquiry *inquiry, GError **error)
{
	if (!pass_run(inquiry->trace, inquiry->feed, &RANGE_ALL, take_for_census, inquiry, error))
		return false;
	inquiry->notes = json_deep_copy(trace_notes(inquiry->trace));
	uint64_t end_ns =
		MAX(census_last_ns(inquiry->census), field_count(inquiry->notes, "duration_ns"));
	activity_finish(inquiry->activity, end_ns);
	inquiry->evidence = (struct evidence){ inquiry->trace, inquiry->notes, inquiry->census,
					       inquiry->activity, end_ns };
	return subject_choose(&inquiry->evidence, inquiry->options, &inquiry->subject, error);
}

static void take_for_paths(void *context, const struct event *events, size_t count)
{
	struct inquiry *inquiry = context;
	path_timer_feed(inquiry->timer, events, count);
	if (inquiry->guessing)
		wake_guess_feed(inquiry->guess, events, count);
	if (inquiry->moments)
		last_moments_feed(inquiry->moments, events, count);
}

// Measures the windows that were added, and leaves a fresh timer.
static bool measure(struct inquiry *inquiry, GError **error)
{
	struct range range = { .from_ns = UINT64_MAX };
	path_timer_cover(inquiry->timer, &range.from_ns, &range.to_ns);
	if (inquiry->moments)
		range = RANGE_ALL;
	if (range.from_ns <= range.to_ns &&
	    !pass_run(inquiry->trace, inquiry->feed, &range, take_for_paths, inquiry, error))
		return false;
	path_timer_finish(inquiry->timer);
	path_timer_free(inquiry->timer);
	inquiry->timer = path_timer_new(inquiry->activity);
	return true;
}

static void add_call_window(struct inquiry *inquiry, const struct call *call,
			    struct path_times *into)
{
	path_timer_add(inquiry->timer,
		       &(struct path_window){ call->thread, call->start_ns,
					      call->start_ns + call->duration_ns, call->function,
					      call->sampled ? 0 : call->start_ns, into });
}

// The subject's stretches that a cause covers: of its kind, and under no deeper cause.
static GArray *stretches_of(const struct inquiry *inquiry, const GArray *causes,
			    const struct cause *cause)
{
	uint32_t count = call_tree_size(inquiry->tree);
	g_autofree uint32_t *owners = g_new0(uint32_t, count);
	for (size_t i = 0; i < causes->len; i++) {
		const struct cause *other = &g_array_index(causes, struct cause, i);
		if (other->kind == cause->kind)
			owners[other->node] = other->node;
	}
	for (uint32_t id = 1; id < count; id++)
		owners[id] = owners[id] ? id : owners[call_tree_nodes(inquiry->tree)[id].parent];
	GArray *stretches = stretches_new();
	for (size_t i = 0; i < inquiry->slow.off_cpu->len; i++) {
		const struct placed_stretch *placed =
			&g_array_index(inquiry->slow.off_cpu, struct placed_stretch, i);
		if (placed->stretch.kind == cause->kind &&
		    (cause->kind == TIME_PREEMPTED || owners[placed->node] == cause->node))
			g_array_append_val(stretches, placed->stretch);
	}
	return stretches;
}

static void describe_waits(json_t *row, const GArray *stretches)
{
	const struct stretch *longest = NULL;
	for (size_t i = 0; i < stretches->len; i++) {
		const struct stretch *stretch = &g_array_index(stretches, struct stretch, i);
		if (!longest ||
		    stretch->to_ns - stretch->from_ns > longest->to_ns - longest->from_ns)
			longest = stretch;
	}
	if (!longest)
		return;
	field_set_count(row, "waits", stretches->len);
	if (longest->kind == TIME_BLOCKED)
		field_set_text(row, "state",
			       longest->state == STATE_UNINTERRUPTIBLE ? "uninterruptible" :
			       longest->state == STATE_STOPPED	       ? "stopped" :
									 "sleeping");
	else if (longest->cpu != NO_CPU)
		field_set_count(row, "cpu", longest->cpu);
}

static json_t *cause_json(struct inquiry *inquiry, const struct cause *cause)
{
	const struct subject *subject = &inquiry->subject;
	json_t *path = json_pack("[o]", text_json(subject->name));
	path_append_names(path, inquiry->trace, inquiry->tree, cause->node);
	json_t *row = json_pack("{ss sI so sn ss}", "kind", time_kind_name(cause->kind), "ns",
				(json_int_t)cause->ns, "path", path, "by", "reason",
				cause_reason_name(cause->reason));
	if (cause->reason == REASON_MORE_CALLS || cause->reason == REASON_NEW_PATH) {
		uint32_t node = cause->reason_node;
		field_set_count(row, "reason_depth", call_tree_nodes(inquiry->tree)[node].depth);
		field_set_count(row, "calls", path_times_at(&inquiry->slow, node)->calls);
		json_object_set_new(
			row, "typical_calls",
			json_real((double)path_times_at(&inquiry->typical, node)->calls /
				  subject->typical->len));
	}
	if (json_array_size(cause->within))
		json_object_set(row, "within", cause->within);
	return row;
}

static GArray *compare(struct inquiry *inquiry, json_t *result, GError **error)
{
	const struct subject *subject = &inquiry->subject;
	add_call_window(inquiry, &subject->call, &inquiry->slow);
	for (size_t i = 0; i < subject->typical->len; i++)
		add_call_window(inquiry, &g_array_index(subject->typical, struct call, i),
				&inquiry->typical);
	inquiry->guessing =
		activity_has_states(inquiry->activity) && !activity_has_wakers(inquiry->activity);
	if (inquiry->guessing)
		inquiry->guess = wake_guess_new(inquiry->trace, subject->call.start_ns,
						call_end_ns(&subject->call));
	if (!measure(inquiry, error))
		return NULL;
	inquiry->guessing = false;
	double cost_ns = json_number_value(json_object_get(inquiry->notes, "call_cost_ns"));
	struct comparison comparison = { inquiry->trace, &inquiry->slow, &inquiry->typical,
					 subject->typical->len,
					 subject->call.sampled ? 0 : MAX(cost_ns, 0) };
	uint64_t usual_ns;
	GArray *causes = causes_find(&comparison, &usual_ns);
	field_set_count(result, "usual_ns", usual_ns);
	struct cause missed = { TIME_UNKNOWN, REASON_UNRECORDED, .ns = subject->missed_ns };
	if (missed.ns)
		g_array_append_val(causes, missed);
	return causes;
}

static bool add_causes(struct inquiry *inquiry, json_t *result, GError **error)
{
	g_autoptr(GArray) causes = compare(inquiry, result, error);
	if (!causes)
		return false;
	struct pursuit pursuit = { inquiry->trace, inquiry->activity, inquiry->guess,
				   inquiry->timer };
	json_t *rows = json_object_get(result, "causes");
	g_autoptr(GPtrArray) culprits =
		g_ptr_array_new_with_free_func((GDestroyNotify)culprit_free);
	for (size_t i = 0; i < causes->len; i++) {
		const struct cause *cause = &g_array_index(causes, struct cause, i);
		g_autoptr(GArray) stretches = stretches_of(inquiry, causes, cause);
		json_array_append_new(rows, cause_json(inquiry, cause));
		describe_waits(json_array_get(rows, i), stretches);
		g_ptr_array_add(culprits,
				culprit_find(&pursuit, inquiry->subject.call.thread, stretches));
	}
	if (!measure(inquiry, error))
		return false;
	for (size_t i = 0; i < causes->len; i++)
		json_object_set_new(json_array_get(rows, i), "by",
				    culprit_json(culprits->pdata[i]));
	rows_sort(rows, "ns");
	return true;
}

// The moment whose stacks are worth showing, and why; NULL if there is none.
static const char *find_last_moment(const struct inquiry *inquiry, uint64_t *time_ns,
				    uint32_t *thread)
{
	const struct subject *subject = &inquiry->subject;
	const json_t *ending = json_object_get(inquiry->notes, "ending");
	const char *kind = field_text(ending, "kind");
	*time_ns = MIN(inquiry->options->range.to_ns, inquiry->evidence.end_ns);
	*thread = NO_THREAD;
	if (inquiry->options->call)
		return NULL;
	if (g_str_equal(kind, "signal") && *time_ns == inquiry->evidence.end_ns) {
		*time_ns = UINT64_MAX;
		*thread = thread_with_id(inquiry->trace, field_count(ending, "tid"));
		return field_text(ending, "text");
	}
	if (subject->kind && subject->call.unfinished && !g_str_equal(kind, "exit")) {
		*time_ns = subject->call.start_ns + subject->call.duration_ns;
		*thread = subject->call.thread;
		return "the snapshot was taken";
	}
	bool stopped = *kind && !g_str_equal(kind, "exit");
	return stopped && !subject->kind ? field_text(ending, "text") : NULL;
}

static bool add_stacks(struct inquiry *inquiry, json_t *result, GError **error)
{
	struct range range = inquiry->options->range;
	uint32_t thread;
	const char *reason = find_last_moment(inquiry, &range.to_ns, &thread);
	if (!reason)
		return true;
	inquiry->moments = last_moments_new(&range);
	if (!measure(inquiry, error))
		return false;
	field_set_text(result, "ending", reason);
	json_object_set_new(result, "crashed", json_boolean(range.to_ns == UINT64_MAX));
	json_object_set_new(
		result, "stacks",
		last_moments_json(inquiry->moments, inquiry->trace, inquiry->activity, thread));
	return true;
}

static json_t *subject_json(const struct trace *trace, const struct subject *subject)
{
	const struct call *call = &subject->call;
	uint64_t duration_ns = call->duration_ns + subject->missed_ns;
	json_t *result =
		json_pack("{so sI so s[] sb ss? ss}", "function",
			  subject->kind ? text_json(subject->name) : json_null(), "duration_ns",
			  (json_int_t)duration_ns, "typical_ns",
			  subject->has_typical ? json_integer(subject->typical_ns) : json_null(),
			  "causes", "stands_out", subject->stands_out, "subject", subject->kind,
			  "chosen_by", subject->chosen_by);
	if (!subject->kind)
		return result;
	const struct trace_thread *thread = trace_thread(trace, call->thread);
	json_object_set_new(result, "pid", json_integer(thread->pid));
	json_object_set_new(result, "tid", json_integer(thread->tid));
	field_set_text(result, "thread", thread->name);
	field_set_count(result, "start_ns", call->start_ns - subject->missed_ns);
	field_set_count(result, "calls", subject->calls);
	bool timed = subject->missed_ns && !json_is_true(json_object_get(subject->hit, "at_least"));
	json_object_set_new(result, "at_least",
			    json_boolean(call->end_unseen || (call->start_unseen && !timed)));
	json_object_set_new(result, "unfinished",
			    json_boolean(call->unfinished && (!call->sampled || subject->hit)));
	json_object_set_new(result, "sampled", json_boolean(call->sampled));
	json_object_set_new(result, "cut_by",
			    subject->cut_by ? json_string(subject->cut_by) : json_null());
	const json_t *sampling = json_object_get(trace_notes(trace), "sampling");
	json_object_set_new(
		result, "sleeps_unseen",
		json_boolean(call->sampled && !json_is_true(json_object_get(sampling, "wall"))));
	return result;
}

json_t *explain(const struct trace *trace, struct event_feed *feed,
		const struct explain_options *options, GError **error)
{
	g_auto(inquiry_t) inquiry = { trace,
				      feed,
				      options,
				      census_new(trace, &options->range,
						 (size_t)options->rank + SUBJECT_SPARE_CALLS),
				      activity_new(trace),
				      .tree = call_tree_new(trace) };
	path_times_init(&inquiry.slow, inquiry.tree);
	path_times_init(&inquiry.typical, inquiry.tree);
	inquiry.timer = path_timer_new(inquiry.activity);
	if (!pick_subject(&inquiry, error))
		return NULL;
	g_autoptr(json_t) result = subject_json(trace, &inquiry.subject);
	if ((inquiry.subject.kind && !add_causes(&inquiry, result, error)) ||
	    !add_stacks(&inquiry, result, error))
		return NULL;
	json_object_set_new(result, "notes",
			    caveats_of(&inquiry.evidence, &inquiry.subject, result));
	return g_steal_pointer(&result);
}
