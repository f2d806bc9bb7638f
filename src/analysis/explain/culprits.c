#include "analysis/explain/culprits.h"

#include "analysis/explain/causes.h"
#include "trace/json_fields.h"

enum {
	LONGEST_CHAIN = 8
};

struct culprit {
	const struct trace *trace;
	uint32_t thread;
	uint16_t cpu; // If it is to blame for having the CPU; else NO_CPU.
	bool guessed;
	uint64_t caused_ns;
	enum time_kind kind; // How it spent most of that time.
	struct call_tree *tree;
	struct path_times times;
	struct culprit *next;
};

// Each stretch's `by` is the thread that caused it.
static GArray *attribute(const struct pursuit *pursuit, uint32_t thread, const GArray *stretches)
{
	const GArray *whole = activity_of_thread(pursuit->activity, thread);
	GArray *parts = stretches_new();
	for (size_t i = 0; i < stretches->len; i++) {
		struct stretch stretch = g_array_index(stretches, struct stretch, i);
		if (stretch.kind == TIME_PREEMPTED) {
			stretches_append_within(
				parts, activity_of_cpu(pursuit->activity, stretch.cpu), &stretch);
			continue;
		}
		if (pursuit->guess)
			stretch.by = wake_guess_waker(
				pursuit->guess, thread,
				&g_array_index(whole, struct stretch,
					       stretches_find(whole, stretch.from_ns)));
		g_array_append_val(parts, stretch);
	}
	return parts;
}

// NO_THREAD if timers and devices ended more of the time than any thread did.
static uint32_t most_to_blame(const struct trace *trace, const GArray *parts)
{
	uint32_t count = trace_thread_count(trace), worst = count;
	g_autofree uint64_t *sums = g_new0(uint64_t, count + 1);
	for (size_t i = 0; i < parts->len; i++) {
		const struct stretch *part = &g_array_index(parts, struct stretch, i);
		uint32_t slot = MIN(part->by, count);
		sums[slot] += part->to_ns - part->from_ns;
		if (sums[slot] > sums[worst])
			worst = slot;
	}
	return worst == count ? NO_THREAD : worst;
}

// Keeps those of the kind that takes the most time, and returns it.
static enum time_kind keep_main_kind(GArray *stretches)
{
	uint64_t sums[TIME_KINDS] = { 0 };
	enum time_kind main_kind = TIME_CPU;
	struct stretch *all = (struct stretch *)stretches->data;
	for (size_t i = 0; i < stretches->len; i++) {
		sums[all[i].kind] += all[i].state == STATE_DEAD ? 0 : all[i].to_ns - all[i].from_ns;
		if (sums[all[i].kind] > sums[main_kind])
			main_kind = all[i].kind;
	}
	size_t kept = 0;
	for (size_t i = 0; i < stretches->len; i++) {
		if (all[i].kind == main_kind)
			all[kept++] = all[i];
	}
	g_array_set_size(stretches, kept);
	return main_kind;
}

static struct culprit *follow(const struct pursuit *pursuit, uint32_t victim,
			      const GArray *stretches, size_t links_left)
{
	const struct trace *trace = pursuit->trace;
	g_autoptr(GArray) parts = attribute(pursuit, victim, stretches);
	uint32_t thread = most_to_blame(trace, parts);
	if (thread == NO_THREAD)
		return NULL;
	struct culprit *culprit = g_new(struct culprit, 1);
	*culprit = (struct culprit){ trace, thread, NO_CPU, .tree = call_tree_new(trace) };
	path_times_init(&culprit->times, culprit->tree);
	g_autoptr(GArray) own = stretches_new();
	uint64_t longest_ns = 0;
	for (size_t i = 0; i < parts->len; i++) {
		const struct stretch *part = &g_array_index(parts, struct stretch, i);
		if (part->by != thread)
			continue;
		uint64_t ns = part->to_ns - part->from_ns;
		if (part->kind == TIME_CPU && ns > longest_ns)
			culprit->cpu = part->cpu;
		longest_ns = MAX(longest_ns, ns);
		culprit->caused_ns += ns;
		culprit->guessed = pursuit->guess && part->kind == TIME_BLOCKED;
		stretches_append_within(own, activity_of_thread(pursuit->activity, thread), part);
		path_timer_add(pursuit->timer,
			       &(struct path_window){ thread, part->from_ns, part->to_ns,
						      NO_FUNCTION, .into = &culprit->times });
	}
	culprit->kind = keep_main_kind(own);
	if (links_left > 1 && (culprit->kind == TIME_BLOCKED || culprit->kind == TIME_PREEMPTED))
		culprit->next = follow(pursuit, thread, own, links_left - 1);
	return culprit;
}

struct culprit *culprit_find(const struct pursuit *pursuit, uint32_t thread,
			     const GArray *stretches)
{
	return follow(pursuit, thread, stretches, LONGEST_CHAIN);
}

void culprit_free(struct culprit *culprit)
{
	if (!culprit)
		return;
	culprit_free(culprit->next);
	path_times_clear(&culprit->times);
	call_tree_free(culprit->tree);
	g_free(culprit);
}

json_t *culprit_json(struct culprit *culprit)
{
	if (!culprit)
		return json_null();
	const struct trace_thread *thread = trace_thread(culprit->trace, culprit->thread);
	uint64_t ns;
	json_t *path = json_array();
	path_append_names(path, culprit->trace, culprit->tree,
			  dominant_path(&culprit->times, culprit->kind, &ns));
	json_t *object = json_pack("{si si so so ss}", "tid", thread->tid, "pid", thread->pid,
				   "name", text_json(thread->name), "path", path, "kind",
				   time_kind_name(culprit->kind));
	json_object_set_new(object, "guessed", json_boolean(culprit->guessed));
	field_set_count(object, "ns", ns);
	field_set_count(object, "caused_ns", culprit->caused_ns);
	if (culprit->cpu != NO_CPU)
		field_set_count(object, "cpu", culprit->cpu);
	json_object_set_new(object, "by", culprit_json(culprit->next));
	return object;
}
