#include "perf/findings.h"

#include <string.h>

#include "pt/timeline.h"

#define NO_EVENT UINT32_MAX
#define LOSS (UINT32_MAX - 1) // In place of a sample's event; its period is the number lost.

struct found_event {
	char *name;
	uint64_t frequency;
	size_t stacks; // How many of its samples have one.
};

struct findings {
	struct trace *trace;
	struct stack_builder *stacks;
	GArray *events, *samples, *hits;
	GHashTable *event_ids;
	GStringChunk *strings;
	uint64_t start_ns;
};

struct findings *findings_new(struct trace *trace, struct stack_options options)
{
	struct findings *findings = g_new(struct findings, 1);
	*findings = (struct findings){
		.trace = trace,
		.stacks = stack_builder_new(trace, options),
		.events = g_array_new(false, false, sizeof(struct found_event)),
		.samples = g_array_new(false, false, sizeof(struct found_sample)),
		.hits = g_array_new(false, false, sizeof(struct found_hit)),
		.event_ids = g_hash_table_new(g_str_hash, g_str_equal),
		.strings = g_string_chunk_new(256),
		.start_ns = UINT64_MAX,
	};
	return findings;
}

void findings_free(struct findings *findings)
{
	if (!findings)
		return;
	stack_builder_free(findings->stacks);
	g_array_unref(findings->events);
	g_array_unref(findings->samples);
	g_array_unref(findings->hits);
	g_hash_table_unref(findings->event_ids);
	g_string_chunk_free(findings->strings);
	g_free(findings);
}

struct stack_builder *findings_stacks(struct findings *findings)
{
	return findings->stacks;
}

// `cycles:u`, `cycles/freq=1000/u` and `cpu_core/cycles/` are all `cycles`.
static char *plain_event_name(const char *name)
{
	if (g_pattern_match_simple("cpu/*/*", name) || g_pattern_match_simple("cpu_*/*/*", name))
		name = strchr(name, '/') + 1;
	char *plain = g_strndup(name, strcspn(name, "/"));
	char *colon = strrchr(plain, ':');
	if (colon && !colon[1 + strspn(colon + 1, "ukhIGHpPSDWeb")])
		*colon = '\0';
	return plain;
}

uint32_t findings_event(struct findings *findings, const char *name, uint64_t frequency)
{
	g_autofree char *plain = plain_event_name(name);
	void *id;
	if (g_hash_table_lookup_extended(findings->event_ids, plain, NULL, &id))
		return GPOINTER_TO_UINT(id);
	struct found_event event = { g_string_chunk_insert(findings->strings, plain), frequency,
				     0 };
	g_hash_table_insert(findings->event_ids, event.name,
			    GUINT_TO_POINTER(findings->events->len));
	g_array_append_val(findings->events, event);
	return findings->events->len - 1;
}

static struct found_event *event_at(const struct findings *findings, uint32_t id)
{
	return &g_array_index(findings->events, struct found_event, id);
}

void findings_add_sample(struct findings *findings, struct found_sample sample)
{
	event_at(findings, sample.event)->stacks += sample.stack != NO_STACK;
	findings->start_ns = MIN(findings->start_ns, sample.time_ns);
	g_array_append_val(findings->samples, sample);
}

void findings_add_lost_samples(struct findings *findings, uint32_t thread, uint64_t time_ns,
			       uint64_t count)
{
	struct found_sample loss = { time_ns, count, thread, NO_STACK, LOSS };
	g_array_append_val(findings->samples, loss);
}

void findings_add_hit(struct findings *findings, const struct found_hit *hit)
{
	struct found_hit copy = *hit;
	copy.function = g_string_chunk_insert_const(findings->strings, hit->function);
	findings->start_ns = MIN(findings->start_ns, hit->time_ns);
	g_array_append_val(findings->hits, copy);
}

uint64_t findings_start_ns(const struct findings *findings)
{
	return MIN(findings->start_ns, stack_builder_start_ns(findings->stacks));
}

static bool counts_time(const struct found_event *event)
{
	return g_str_equal(event->name, "cpu-clock") || g_str_equal(event->name, "task-clock");
}

// The event whose samples say where the time goes.
static uint32_t profiled_event(const struct findings *findings)
{
	uint32_t best = NO_EVENT;
	if (stack_builder_start_ns(findings->stacks) != UINT64_MAX)
		return best;
	for (uint32_t id = 0; id < findings->events->len; id++) {
		const struct found_event *event = event_at(findings, id);
		bool steady = counts_time(event) || g_str_has_suffix(event->name, "cycles") ||
			      !*event->name;
		if (steady &&
		    event->stacks > (best == NO_EVENT ? 0 : event_at(findings, best)->stacks))
			best = id;
	}
	return best;
}

static int compare_numbers(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
	return (left > right) - (left < right);
}

// For each sample of the event, the time to its thread's next; UINT64_MAX for the last.
static uint64_t *sample_intervals(const struct findings *findings, uint32_t event)
{
	size_t count = findings->samples->len;
	uint64_t *intervals = g_new(uint64_t, count);
	g_autofree uint64_t *next_ns = g_new0(uint64_t, trace_thread_count(findings->trace));
	for (size_t i = count; i-- > 0;) {
		const struct found_sample *sample =
			&g_array_index(findings->samples, struct found_sample, i);
		intervals[i] = UINT64_MAX;
		if (sample->event != event)
			continue;
		if (next_ns[sample->thread])
			intervals[i] = next_ns[sample->thread] - sample->time_ns;
		next_ns[sample->thread] = sample->time_ns;
	}
	return intervals;
}

static uint64_t usual_interval(const struct found_event *event, const uint64_t *intervals,
			       size_t count)
{
	if (event->frequency)
		return NS_PER_S / event->frequency;
	g_autoptr(GArray) known = g_array_new(false, false, sizeof(uint64_t));
	for (size_t i = 0; i < count; i++)
		if (intervals[i] != UINT64_MAX)
			g_array_append_val(known, intervals[i]);
	g_array_sort(known, compare_numbers);
	return known->len ? g_array_index(known, uint64_t, known->len / 2) : 1;
}

static void emit_mark(const struct findings *findings, const struct found_sample *sample,
		      struct event event, struct emitter *out)
{
	struct trace *trace = findings->trace;
	struct event_arg args[] = { { "count", NULL, sample->period }, { "function", NULL, 0 } };
	if (sample->stack != NO_STACK)
		args[1].text =
			trace_function(trace, trace_stack(trace, sample->stack)->function)->name;
	event.kind = EVENT_INSTANT;
	event.id = trace_add_name(trace, event_at(findings, sample->event)->name);
	event.args = args;
	event.arg_count = args[1].text ? 2 : 1;
	emit(out, event);
}

static void emit_samples(struct findings *findings, const struct clock_scale *scale,
			 struct emitter *out)
{
	g_array_sort(findings->samples, compare_numbers);
	size_t count = findings->samples->len;
	uint32_t profiled = profiled_event(findings);
	g_autofree uint64_t *intervals = sample_intervals(findings, profiled);
	uint64_t usual_ns = 0;
	if (profiled != NO_EVENT)
		usual_ns = usual_interval(event_at(findings, profiled), intervals, count);
	for (size_t i = 0; i < count && !out->error; i++) {
		const struct found_sample *sample =
			&g_array_index(findings->samples, struct found_sample, i);
		struct event event = {
			.time_ns = trace_time_of(scale, sample->time_ns),
			.thread = sample->thread,
			.cpu = NO_CPU,
		};
		if (sample->event == LOSS && profiled != NO_EVENT) {
			event.kind = EVENT_GAP;
			event.id = GAP_LOST_SAMPLES;
			event.lost = MIN(sample->period, UINT32_MAX);
			emit(out, event);
		} else if (sample->event == profiled && sample->stack != NO_STACK) {
			bool exact = counts_time(event_at(findings, profiled)) && sample->period;
			event.kind = EVENT_SAMPLE;
			event.id = sample->stack;
			event.weight_ns = exact ? sample->period : MIN(usual_ns, intervals[i]);
			emit(out, event);
		} else if (sample->event != LOSS) {
			emit_mark(findings, sample, event, out);
		}
	}
}

static void emit_hits(struct findings *findings, const struct clock_scale *scale,
		      struct emitter *out)
{
	if (!findings->hits->len)
		return;
	json_t *notes = json_array();
	for (size_t i = 0; i < findings->hits->len; i++) {
		const struct found_hit *hit = &g_array_index(findings->hits, struct found_hit, i);
		uint32_t thread = trace_add_thread(findings->trace, 0, hit->tid, NULL);
		uint64_t time_ns = trace_time_of(scale, hit->time_ns);
		bool passed = hit->passed_ns && hit->passed_ns <= hit->time_ns;
		struct event_arg args[] = {
			{ "value", NULL, hit->value },
			{ "since_start_ns", NULL, hit->time_ns - hit->passed_ns },
		};
		g_autofree char *name = g_strconcat("trigger: ", hit->function, NULL);
		emit(out, (struct event){ .time_ns = time_ns,
					  .thread = thread,
					  .id = trace_add_name(findings->trace, name),
					  .kind = EVENT_INSTANT,
					  .cpu = NO_CPU,
					  .arg_count = passed ? 2 : 1,
					  .args = args });
		json_array_append_new(
			notes, json_pack("{so ss so si si sI}", "trigger", text_json(hit->function),
					 "kind", "call", "function", text_json(hit->function),
					 "pid", trace_thread(findings->trace, thread)->pid, "tid",
					 hit->tid, "time_ns", (json_int_t)time_ns));
	}
	json_object_set_new(trace_notes(findings->trace), "hits", notes);
}

bool findings_emit(struct findings *findings, const struct clock_scale *scale, struct emitter *out,
		   GError **error)
{
	struct clock_scale from_start = { { findings_start_ns(findings), 0 }, UINT64_C(1) << 40 };
	scale = scale ?: &from_start;
	bool has_branches = stack_builder_start_ns(findings->stacks) != UINT64_MAX;
	json_t *notes = trace_notes(findings->trace);
	if (!json_object_get(notes, "source"))
		json_object_set_new(notes, "source", json_string(has_branches ? "pt" : "sample"));
	if (!stack_builder_finish(findings->stacks, scale, out, error))
		return false;
	emit_samples(findings, scale, out);
	emit_hits(findings, scale, out);
	return true;
}
