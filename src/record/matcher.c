// Millions of events may come each second, in runs from one thread. The usual one costs a
// comparison with the last thread, a push or a pop, and an increment in a histogram.
#include "record/matcher.h"

#include <string.h>

#include "record/key_pairs.h"
#include "record/open_calls.h"
#include "trace/histogram.h"

#define IDLE_CHECK_NS (50 * NS_PER_MS)

enum {
	MOST_CHECKED = 16,
	ABANDONED_REACH = 4, // How far below the top a call's frame is checked for reuse.
};

struct thread {
	pid_t tid;
	struct open_calls calls;
	// For each trigger, the begin of the thread's interval, or a time of zero.
	struct watch_event begins[];
};

struct tally {
	uint64_t begun;
	struct histogram durations;
};

struct matcher {
	const struct triggers *triggers;
	struct hits *hits;
	call_check *is_open;
	void *data;
	GHashTable *threads;
	struct thread *last;
	struct tally *tallies; // For each trigger.
	int *sole_triggers; // For each watch: the one trigger that uses it, or -1.
	struct key_pairs *pairs;
	bool has_slow;
	uint64_t lost;
};

static void thread_free(void *data)
{
	struct thread *thread = data;
	open_calls_clear(&thread->calls);
	g_free(thread);
}

static pair_handler end_interval;

static int sole_trigger(const struct triggers *triggers, uint32_t watch)
{
	int found = -1;
	for (size_t i = 0; i < triggers->count; i++) {
		const struct trigger *trigger = &triggers->list[i];
		if (trigger->begin != watch && trigger->end != watch)
			continue;
		if (found >= 0 || trigger->kind == TRIGGER_INTERVAL)
			return -1;
		found = (int)i;
	}
	return found;
}

struct matcher *matcher_new(struct hits *hits, call_check *is_open, void *data)
{
	struct matcher *matcher = g_new(struct matcher, 1);
	const struct triggers *triggers = hits->triggers;
	*matcher = (struct matcher){
		triggers,
		hits,
		is_open,
		data,
		.threads = g_hash_table_new_full(NULL, NULL, NULL, thread_free),
		.tallies = g_new0(struct tally, triggers->count),
		.pairs = key_pairs_new(triggers, end_interval, matcher),
	};
	for (size_t i = 0; i < triggers->count; i++)
		matcher->has_slow |= triggers->list[i].kind == TRIGGER_SLOW;
	matcher->sole_triggers = g_new(int, triggers->watches->len);
	for (uint32_t watch = 0; watch < triggers->watches->len; watch++)
		matcher->sole_triggers[watch] = sole_trigger(triggers, watch);
	return matcher;
}

void matcher_free(struct matcher *matcher)
{
	if (!matcher)
		return;
	for (size_t i = 0; i < matcher->triggers->count; i++)
		histogram_clear(&matcher->tallies[i].durations);
	g_free(matcher->tallies);
	g_free(matcher->sole_triggers);
	g_hash_table_unref(matcher->threads);
	key_pairs_free(matcher->pairs);
	g_free(matcher);
}

static struct thread *thread_of(struct matcher *matcher, pid_t tid)
{
	if (G_LIKELY(matcher->last && matcher->last->tid == tid))
		return matcher->last;
	struct thread *thread = g_hash_table_lookup(matcher->threads, GINT_TO_POINTER(tid));
	if (!thread) {
		thread = g_malloc0(sizeof(*thread) +
				   matcher->triggers->count * sizeof(*thread->begins));
		thread->tid = tid;
		g_hash_table_insert(matcher->threads, GINT_TO_POINTER(tid), thread);
	}
	return matcher->last = thread;
}

static struct hit hit_of(enum hit_kind kind, const struct trigger *trigger,
			 const struct watch_event *begin, uint64_t end_ns)
{
	struct hit hit = { kind,
			   trigger,
			   begin->pid,
			   begin->tid,
			   .time_ns = begin->time_ns,
			   .duration_ns = end_ns - begin->time_ns,
			   .at_least = begin->in_progress,
			   .has_args = !begin->in_progress,
			   .due_ns = end_ns };
	memcpy(hit.args, begin->args, sizeof(hit.args));
	return hit;
}

// Counts a call or an interval that has ended, and says whether it is slow enough for a hit.
static bool measure(struct matcher *matcher, size_t index, const struct watch_event *begin,
		    uint64_t end_ns)
{
	uint64_t duration = end_ns - begin->time_ns;
	if (!begin->in_progress)
		histogram_add(&matcher->tallies[index].durations, duration);
	const struct trigger *trigger = &matcher->triggers->list[index];
	return trigger->kind != TRIGGER_CALL && duration > trigger->threshold_ns &&
	       duration > matcher->hits->floor_ns;
}

static void end_interval(void *data, size_t index, const struct watch_event *begin,
			 const struct watch_event *end)
{
	struct matcher *matcher = data;
	uint64_t end_ns = MAX(end->time_ns, begin->time_ns);
	if (!measure(matcher, index, begin, end_ns))
		return;
	struct hit hit = hit_of(HIT_INTERVAL, &matcher->triggers->list[index], begin, end_ns);
	hit.end_tid = end->tid;
	hits_add(matcher->hits, &hit);
}

static void pass_interval(struct matcher *matcher, struct thread *thread, size_t index,
			  const struct watch_event *event)
{
	const struct trigger *trigger = &matcher->triggers->list[index];
	if (trigger->key >= 0) {
		if (!event->in_progress)
			key_pairs_add(matcher->pairs, index, event);
		return;
	}
	// The end first, so that `tick..tick` times each turn of a loop.
	struct watch_event *begin = &thread->begins[index];
	if (event->watch == trigger->end && begin->time_ns && !event->in_progress) {
		end_interval(matcher, index, begin, event);
		begin->time_ns = 0;
	}
	if (event->watch == trigger->begin)
		*begin = *event;
}

static const struct trigger *exceeded_trigger(const struct matcher *matcher,
					      const struct watch_event *entry, uint64_t by_ns)
{
	for (size_t i = 0; i < matcher->triggers->count && by_ns > entry->time_ns; i++) {
		const struct trigger *trigger = &matcher->triggers->list[i];
		if (trigger->kind == TRIGGER_SLOW && trigger->begin == entry->watch &&
		    by_ns - entry->time_ns > trigger->threshold_ns)
			return trigger;
	}
	return NULL;
}

static uint64_t leg_ns(struct leg leg)
{
	return leg.to_ns - leg.from_ns;
}

static struct leg longest_leg(const struct open_call *call, uint64_t now_ns)
{
	struct leg leg = call->leg;
	leg.to_ns = MAX(now_ns, leg.from_ns);
	return leg.callee && leg_ns(leg) > leg_ns(call->longest) ? leg : call->longest;
}

// The tail call that took longest, if it matters to the whole.
static const char *notable_callee(const struct open_call *call, uint64_t now_ns)
{
	struct leg leg = longest_leg(call, now_ns);
	return leg_ns(leg) > (now_ns - call->entry.time_ns) / 100 ? leg.callee : NULL;
}

static void fire_unfinished(struct matcher *matcher, struct open_call *call, enum hit_kind kind)
{
	struct hit hit = hit_of(kind, exceeded_trigger(matcher, &call->entry, call->proved_ns),
				&call->entry, call->proved_ns);
	hit.at_least = true;
	hit.callee = notable_callee(call, call->proved_ns);
	struct hit *kept = hits_add(matcher->hits, &hit);
	call->hit = matcher->triggers->slowest ? NULL : kept;
	call->proved_ns = 0;
}

// The call's exit will never be seen.
static void give_up_call(struct matcher *matcher, struct open_call *call)
{
	if (call->proved_ns)
		fire_unfinished(matcher, call, HIT_SLOW);
}

// At an entry: whether the call that has this frame goes on here. If not, that one has been left.
static bool resume_call(struct matcher *matcher, struct thread *thread,
			const struct watch_event *event)
{
	// A callee's exit would end a call at any depth.
	struct open_call *call = open_calls_find(&thread->calls, event->watch, event->stack,
						 event->callee ? SIZE_MAX : ABANDONED_REACH);
	if (!call)
		return false;
	if (call->jumping) {
		call->leg = (struct leg){ event->callee, .from_ns = event->time_ns };
		call->jumping = call->gone = false;
		return true;
	}
	give_up_call(matcher, call);
	open_calls_remove(&thread->calls, call);
	return false;
}

static void open_call(struct thread *thread, const struct watch_event *event, struct hit *hit)
{
	*open_calls_push(&thread->calls) =
		(struct open_call){ *event, .leg.from_ns = event->time_ns, .hit = hit };
}

static void enter(struct matcher *matcher, struct thread *thread, const struct watch_event *event)
{
	const struct watch *watch = matcher->triggers->watches->pdata[event->watch];
	bool resumed = watch->exits && resume_call(matcher, thread, event);
	if (event->callee)
		return;
	struct hit *kept = NULL;
	for (size_t i = 0; i < matcher->triggers->count; i++) {
		const struct trigger *trigger = &matcher->triggers->list[i];
		if (trigger->begin != event->watch && trigger->end != event->watch)
			continue;
		if (resumed && trigger->kind != TRIGGER_INTERVAL)
			continue;
		matcher->tallies[i].begun += trigger->begin == event->watch && !event->in_progress;
		if (trigger->kind == TRIGGER_INTERVAL) {
			pass_interval(matcher, thread, i, event);
		} else if (trigger->kind == TRIGGER_CALL && !event->in_progress && !kept &&
			   hits_has_room(matcher->hits)) {
			struct hit hit = hit_of(HIT_CALL, trigger, event, event->time_ns);
			hit.at_least = watch->exits;
			hit.due_ns += watch->exits ? CALL_TAIL_NS : 0;
			kept = hits_add(matcher->hits, &hit);
		}
	}
	if (watch->exits && !resumed)
		open_call(thread, event, kept);
}

static void jump(struct matcher *matcher, struct thread *thread, struct open_call *found,
		 uint64_t time_ns)
{
	struct open_call call = *found;
	call.longest = longest_leg(&call, time_ns);
	call.jumping = true;
	call.gone = false; // A look at the thread may have seen the callee in its frame.
	if (!call.hit && exceeded_trigger(matcher, &call.entry, time_ns))
		call.proved_ns = time_ns;
	// To the top, where the entry will look.
	open_calls_remove(&thread->calls, found);
	*open_calls_push(&thread->calls) = call;
}

static void leave(struct matcher *matcher, struct thread *thread, const struct watch_event *event)
{
	struct open_call *call =
		open_calls_find(&thread->calls, event->watch, event->stack, SIZE_MAX);
	if (!call)
		return;
	uint64_t end_ns = MAX(event->time_ns, call->entry.time_ns);
	if (event->goes_on) {
		jump(matcher, thread, call, end_ns);
		return;
	}
	bool fired = call->hit;
	for (size_t i = 0; i < matcher->triggers->count; i++) {
		const struct trigger *trigger = &matcher->triggers->list[i];
		if (trigger->begin != event->watch || trigger->kind == TRIGGER_INTERVAL)
			continue;
		if (measure(matcher, i, &call->entry, end_ns) && !fired) {
			struct hit hit = hit_of(HIT_SLOW, trigger, &call->entry, end_ns);
			hit.callee = notable_callee(call, end_ns);
			fired = hits_add(matcher->hits, &hit);
		}
	}
	if (G_UNLIKELY(call->hit)) {
		call->hit->duration_ns = end_ns - call->entry.time_ns;
		call->hit->at_least = call->entry.in_progress;
		call->hit->due_ns = MIN(call->hit->due_ns, end_ns);
	}
	open_calls_remove(&thread->calls, call);
}

void matcher_event(struct matcher *matcher, const struct watch_event *event)
{
	struct thread *thread = thread_of(matcher, event->tid);
	if (event->is_exit)
		leave(matcher, thread, event);
	else
		enter(matcher, thread, event);
}

size_t matcher_calls(struct matcher *matcher, uint32_t watch, pid_t tid, uint32_t stack,
		     const uint64_t *durations_ns, size_t count)
{
	int index = matcher->sole_triggers[watch];
	if (index < 0 ||
	    open_calls_find(&thread_of(matcher, tid)->calls, watch, stack, ABANDONED_REACH))
		return 0;
	const struct trigger *trigger = &matcher->triggers->list[index];
	if (trigger->kind == TRIGGER_CALL && hits_has_room(matcher->hits))
		return 0;
	uint64_t limit = trigger->kind == TRIGGER_CALL ?
				 UINT64_MAX :
				 MAX(trigger->threshold_ns, matcher->hits->floor_ns);
	struct tally *tally = &matcher->tallies[index];
	size_t taken = 0;
	for (; taken < count && durations_ns[taken] <= limit; taken++)
		histogram_add(&tally->durations, durations_ns[taken]);
	tally->begun += taken;
	return taken;
}

void matcher_reset(struct matcher *matcher, pid_t tid, uint64_t lost)
{
	struct thread *thread = thread_of(matcher, tid);
	for (size_t i = thread->calls.count; i--;)
		give_up_call(matcher, &thread->calls.list[i]);
	g_hash_table_remove(matcher->threads, GINT_TO_POINTER(tid));
	matcher->last = NULL;
	if (lost)
		matcher->lost += lost + key_pairs_forget(matcher->pairs);
}

void matcher_signal(struct matcher *matcher, pid_t pid, pid_t tid, int number, uint64_t time_ns)
{
	for (size_t i = 0; i < matcher->triggers->count; i++) {
		const struct trigger *trigger = &matcher->triggers->list[i];
		const struct watch *watch = matcher->triggers->watches->pdata[trigger->begin];
		if (trigger->kind != TRIGGER_SIGNAL || watch->signal != number)
			continue;
		matcher->tallies[i].begun++;
		// The tail shows the handler.
		hits_add(matcher->hits,
			 &(struct hit){ HIT_SIGNAL, trigger, pid, tid, .time_ns = time_ns,
					.due_ns = time_ns + NS_PER_MS });
	}
}

// Looking at a thread's frames takes time, so a slow call gets a look whenever its age has doubled.
static void check_call(struct matcher *matcher, struct open_call *call, uint64_t now_ns, bool last)
{
	const struct watch_event *entry = &call->entry;
	if (call->gone) {
		give_up_call(matcher, call); // Its exit would have come by now.
		return;
	}
	const struct trigger *trigger = call->hit ? NULL : exceeded_trigger(matcher, entry, now_ns);
	uint64_t age = now_ns - entry->time_ns;
	// The slowest calls are ranked by their whole length, so they may take all the time there
	// is.
	bool ranked = matcher->triggers->slowest;
	if (!trigger || (ranked ? age <= matcher->hits->floor_ns : !hits_has_room(matcher->hits)))
		return;
	bool stuck = last || (!ranked && age - trigger->threshold_ns > STUCK_GRACE_NS);
	if (!stuck && call->proved_ns && age < 2 * (call->proved_ns - entry->time_ns))
		return;
	call->gone = !matcher->is_open(matcher->data, entry->tid, entry->stack, call->leg.from_ns);
	if (!call->gone)
		call->proved_ns = now_ns;
	if (!call->gone && stuck)
		fire_unfinished(matcher, call, HIT_STUCK);
	else if (last)
		give_up_call(matcher, call);
}

static void check_calls(struct matcher *matcher, uint64_t now_ns, bool last)
{
	GHashTableIter iter;
	g_hash_table_iter_init(&iter, matcher->threads);
	for (void *value; matcher->has_slow && g_hash_table_iter_next(&iter, NULL, &value);) {
		struct thread *thread = value;
		// Of deep recursion only the outermost calls are looked at: they are the slowest.
		for (size_t i = 0, looked = 0; i < thread->calls.count && looked < MOST_CHECKED;
		     i++) {
			looked += !thread->calls.list[i].gone;
			check_call(matcher, &thread->calls.list[i], now_ns, last);
		}
	}
}

uint64_t matcher_advance(struct matcher *matcher, uint64_t now_ns)
{
	bool waiting = key_pairs_settle(matcher->pairs, now_ns);
	check_calls(matcher, now_ns, false);
	if (waiting)
		return now_ns + NS_PER_MS;
	return matcher->has_slow ? now_ns + IDLE_CHECK_NS : UINT64_MAX;
}

void matcher_finish(struct matcher *matcher, uint64_t now_ns)
{
	key_pairs_settle(matcher->pairs, UINT64_MAX);
	check_calls(matcher, now_ns, true);
}

static json_t *trigger_statistics(const struct matcher *matcher, size_t index)
{
	const struct trigger *trigger = &matcher->triggers->list[index];
	const struct tally *tally = &matcher->tallies[index];
	const struct histogram *durations = &tally->durations;
	GPtrArray *watches = matcher->triggers->watches;
	const struct watch *begin = watches->pdata[trigger->begin];
	if (begin->optional && !tally->begun)
		return NULL;
	g_autofree char *name =
		trigger->kind == TRIGGER_INTERVAL ?
			g_strconcat(begin->text, "..",
				    ((struct watch *)watches->pdata[trigger->end])->text, NULL) :
			g_strdup(begin->pattern ? watch_function_name(begin) : begin->text);
	return json_pack("{so so sI sI sI sI sI sI sI}", "name", text_json(name), "trigger",
			 text_json(trigger->text), "calls", (json_int_t)tally->begun, "timed",
			 (json_int_t)durations->count, "p50_ns",
			 (json_int_t)histogram_quantile(durations, 0.5), "p99_ns",
			 (json_int_t)histogram_quantile(durations, 0.99), "p999_ns",
			 (json_int_t)histogram_quantile(durations, 0.999), "max_ns",
			 (json_int_t)durations->max, "lost_events", (json_int_t)matcher->lost);
}

json_t *matcher_statistics(const struct matcher *matcher)
{
	json_t *all = json_array();
	for (size_t i = 0; i < matcher->triggers->count; i++) {
		json_t *one = trigger_statistics(matcher, i);
		if (one)
			json_array_append_new(all, one);
	}
	return all;
}
