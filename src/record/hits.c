#include "record/hits.h"

#include <string.h>

#include "base/units.h"
#include "trace/json_fields.h"

void hits_init(struct hits *hits, const struct triggers *triggers)
{
	*hits = (struct hits){ triggers, .list = g_ptr_array_new_with_free_func(g_free) };
}

void hits_clear(struct hits *hits)
{
	g_clear_pointer(&hits->list, g_ptr_array_unref);
}

static bool is_ranked(const struct hits *hits, const struct hit *hit)
{
	return hits->triggers->slowest &&
	       (hit->kind == HIT_SLOW || hit->kind == HIT_STUCK || hit->kind == HIT_INTERVAL);
}

static struct hit *fastest_ranked(const struct hits *hits)
{
	struct hit *fastest = NULL;
	for (size_t i = 0; i < hits->list->len; i++) {
		struct hit *hit = hits->list->pdata[i];
		if (is_ranked(hits, hit) && (!fastest || hit->duration_ns < fastest->duration_ns))
			fastest = hit;
	}
	return fastest;
}

struct hit *hits_add(struct hits *hits, const struct hit *hit)
{
	bool ranked = is_ranked(hits, hit);
	if (ranked ? hit->duration_ns <= hits->floor_ns : !hits_has_room(hits))
		return NULL;
	if (ranked && hits->ranked == hits->triggers->slowest)
		g_ptr_array_remove(hits->list, fastest_ranked(hits));
	else
		hits->ranked += ranked;
	struct hit *kept = g_memdup2(hit, sizeof(*hit));
	g_ptr_array_add(hits->list, kept);
	if (ranked && hits->ranked == hits->triggers->slowest)
		hits->floor_ns = fastest_ranked(hits)->duration_ns;
	return kept;
}

uint64_t hits_due_ns(const struct hits *hits)
{
	uint64_t due = UINT64_MAX;
	for (size_t i = 0; i < hits->list->len; i++) {
		const struct hit *hit = hits->list->pdata[i];
		if (!hit->snapshot)
			due = MIN(due, hit->due_ns);
	}
	return due;
}

bool hits_complete(const struct hits *hits, uint64_t now_ns)
{
	if (hits->triggers->slowest || hits_has_room(hits))
		return false;
	for (size_t i = 0; i < hits->list->len; i++) {
		const struct hit *hit = hits->list->pdata[i];
		if (!hit->snapshot && hit->due_ns > now_ns)
			return false;
	}
	return true;
}

static json_t *advice_json(struct ring_advice advice)
{
	struct short_text ring = size_text(advice.snapshot_size),
			  all = size_text(advice.max_memory);
	if (advice.snapshot_size && advice.max_memory)
		return json_sprintf("--snapshot-size %s --max-memory %s", ring.text, all.text);
	if (advice.snapshot_size)
		return json_sprintf("--snapshot-size %s", ring.text);
	if (advice.max_memory)
		return json_sprintf("--max-memory %s", all.text);
	return json_string("--full-execution");
}

json_t *hit_json(const struct hit *hit, const struct triggers *triggers)
{
	static const char *const kinds[] = {
		[HIT_CALL] = "call",	     [HIT_SLOW] = "slow",     [HIT_STUCK] = "stuck",
		[HIT_INTERVAL] = "interval", [HIT_SIGNAL] = "signal", [HIT_MANUAL] = "manual",
	};
	json_t *args = json_array();
	for (size_t i = 0; i < WATCH_ARGS && hit->has_args; i++)
		json_array_append_new(args, json_integer((json_int_t)hit->args[i]));
	const struct trigger *trigger = hit->trigger;
	const struct watch *watch = trigger ? triggers->watches->pdata[trigger->begin] : NULL;
	const char *name = watch ? watch_function_name(watch) : NULL;
	json_t *object =
		json_pack("{so ss so si si sI sI sb so si}", "trigger",
			  text_json(trigger ? trigger->text : "SIGUSR2"), "kind", kinds[hit->kind],
			  "function", text_json(name), "pid", hit->pid, "tid", hit->tid, "time_ns",
			  (json_int_t)hit->time_ns, "duration_ns", (json_int_t)hit->duration_ns,
			  "at_least", hit->at_least, "args", args, "snapshot", hit->snapshot);
	if (hit->kind == HIT_INTERVAL)
		json_object_set_new(object, "end_tid", json_integer(hit->end_tid));
	if (hit->callee)
		json_object_set_new(object, "tail_call", text_json(hit->callee));
	if (hit->missed_ns) {
		json_object_set_new(object, "missed_ns", json_integer(hit->missed_ns));
		json_object_set_new(object, "ring_bytes_needed",
				    json_integer(hit->ring_bytes_needed));
		json_object_set_new(object, "options_needed", advice_json(hit->advice));
	}
	return object;
}

char *hit_describe(const json_t *hit)
{
	const char *kind = field_text(hit, "kind");
	uint64_t duration = field_count(hit, "duration_ns");
	int tid = (int)field_count(hit, "tid");
	bool at_least = json_is_true(json_object_get(hit, "at_least"));
	g_auto(spec_parts_t) parts = spec_split(field_text(hit, "trigger"));
	g_clear_pointer(&parts.threshold, g_free);
	g_autofree char *place = spec_join(&parts);
	if (strcmp(kind, "manual") == 0)
		return g_strdup("asked for by SIGUSR2");
	g_autoptr(watch_t) watch = watch_parse(place, NULL);
	if (watch && watch->kind == WATCH_SIGNAL) {
		g_autofree char *name = signal_name(watch->signal);
		return g_strdup_printf("thread %d got %s", tid, name);
	}
	if (strcmp(kind, "call") == 0)
		return g_strdup_printf("thread %d came to %s", tid, place);
	const char *callee = field_text(hit, "tail_call");
	g_autofree char *tail =
		g_strconcat(*callee ? ", with its tail call of " : "", callee, NULL);
	if (strcmp(kind, "stuck") == 0 && at_least)
		return g_strdup_printf("%s was stuck for at least %s in thread %d%s", place,
				       duration_text(duration).text, tid, tail);
	return g_strdup_printf("%s took %s%s in thread %d%s", place, at_least ? "at least " : "",
			       duration_text(duration).text, tid, tail);
}
