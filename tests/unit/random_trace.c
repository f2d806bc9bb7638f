#include "random_trace.h"

#include <inttypes.h>

#include "trace/gap.h"

struct generator {
	const struct random_shape *shape;
	struct emitter *out;
	GRand *random;
	GPtrArray *stacks; // By thread: the open functions.
	uint64_t now_ns;
};

static uint32_t below(struct generator *generator, uint32_t limit)
{
	return g_rand_int_range(generator->random, 0, limit);
}

static void add_tables(struct generator *generator)
{
	struct trace *trace = generator->out->trace;
	for (uint32_t i = 0; i < generator->shape->functions; i++) {
		g_autofree char *name = g_strdup_printf("f%u", i);
		g_autofree char *symbol = g_strdup_printf("_Z%u", i);
		trace_add_function(trace, &(struct trace_function){ name, i % 2 ? symbol : NULL,
								    "a b.so", "x:y.c", i });
	}
	for (uint32_t i = 0; i < generator->shape->threads; i++) {
		g_autofree char *name = g_strdup_printf("t%u", i);
		trace_add_thread(trace, i % 3 ? 100 : 0, 100 + i, name);
		g_ptr_array_add(generator->stacks, g_array_new(false, false, sizeof(uint32_t)));
	}
}

static void emit_span(struct generator *generator, uint32_t thread, bool begins)
{
	GArray *stack = generator->stacks->pdata[thread];
	uint32_t function = below(generator, generator->shape->functions);
	if (begins)
		g_array_append_val(stack, function);
	else
		function = g_array_index(stack, uint32_t, --stack->len);
	emit(generator->out,
	     (struct event){ generator->now_ns, thread, function, begins ? EVENT_BEGIN : EVENT_END,
			     .flags = below(generator, 16) ? 0 : below(generator, 16) });
}

static uint32_t random_stack(struct generator *generator)
{
	uint32_t stack = NO_STACK;
	for (uint32_t depth = below(generator, 4); depth; depth--)
		stack = trace_add_stack(generator->out->trace, stack,
					below(generator, MIN(generator->shape->functions, 3)));
	return stack;
}

static void emit_other(struct generator *generator, uint32_t thread)
{
	const struct event_arg args[] = { { "n", NULL, -below(generator, 99) },
					  { "s", "\xff;", 0 } };
	struct event event = { generator->now_ns,
			       thread,
			       0,
			       EVENT_SAMPLE + below(generator, EVENT_GAP - EVENT_END),
			       below(generator, 128),
			       .cpu = below(generator, 4) };
	if (event.kind == EVENT_SAMPLE) {
		event.id = random_stack(generator);
		event.weight_ns = below(generator, 1000);
	} else if (event.kind <= EVENT_MIGRATION) {
		event.id = below(generator, 2) ? below(generator, generator->shape->threads) :
						 NO_THREAD;
		event.sched.state = below(generator, STATE_DEAD + 1);
		event.sched.priority = (int)below(generator, 140) - 1;
		event.sched.next_priority = below(generator, 140);
		event.sched.other_cpu = below(generator, 4);
	} else if (event.kind == EVENT_GAP) {
		event.id = below(generator, GAP_KINDS);
		event.lost = below(generator, 9);
		event.duration_ns = below(generator, 50);
	} else {
		event.id = trace_add_name(generator->out->trace, below(generator, 2) ? "a" : "b");
		event.thread = below(generator, 2) ? thread : NO_THREAD;
		event.value = -0.25 * below(generator, 99);
	}
	if (event.kind == EVENT_INSTANT) {
		event.arg_count = below(generator, 3);
		event.args = args;
	}
	emit(generator->out, event);
}

void random_trace_emit(const struct random_shape *shape, struct emitter *out)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(shape->seed);
	g_autoptr(GPtrArray) stacks = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	struct generator generator = { shape, out, random, stacks, 0 };
	add_tables(&generator);
	uint32_t thread = 0;
	for (size_t i = 0; i < shape->events; i++) {
		generator.now_ns += below(&generator, shape->most_step_ns + 1);
		if (!below(&generator, 20))
			thread = below(&generator, shape->threads);
		size_t depth = ((GArray *)stacks->pdata[thread])->len;
		if (!shape->only_calls && !below(&generator, 10))
			emit_other(&generator, thread);
		else
			emit_span(&generator, thread, below(&generator, 24) >= depth);
	}
	for (thread = 0; thread < shape->threads; thread++) {
		while (((GArray *)stacks->pdata[thread])->len)
			emit_span(&generator, thread, false);
	}
	emitter_flush(out, NULL);
}

static int tid_of(const struct trace *trace, uint32_t thread)
{
	return thread == NO_THREAD ? 0 : trace_thread(trace, thread)->tid;
}

static void spell_details(GString *text, const struct trace *trace, const struct event *event)
{
	if (event->kind <= EVENT_END) {
		const struct trace_function *f = trace_function(trace, event->id);
		g_string_append_printf(text, "%s|%s|%s|%s|%u", f->name, f->symbol, f->module,
				       f->file, f->line);
	} else if (event->kind == EVENT_SAMPLE) {
		for (uint32_t s = event->id; s != NO_STACK; s = trace_stack(trace, s)->parent)
			g_string_append_printf(
				text, "%s<",
				trace_function(trace, trace_stack(trace, s)->function)->name);
		g_string_append_printf(text, "%" PRIu64, event->weight_ns);
	} else if (event->kind <= EVENT_MIGRATION) {
		g_string_append_printf(text, "%d %d %d %d %d %d", event->cpu,
				       tid_of(trace, event->id), event->sched.state,
				       event->sched.priority, event->sched.next_priority,
				       event->sched.other_cpu);
	} else if (event->kind == EVENT_GAP) {
		g_string_append_printf(text, "%d %u %u %" PRIu64, event->cpu, event->id,
				       event->lost, event->duration_ns);
	} else {
		g_string_append_printf(text, "%d %s %g", event->cpu, trace_name(trace, event->id),
				       event->kind == EVENT_COUNTER ? event->value : 0);
	}
	for (size_t i = 0; event->kind == EVENT_INSTANT && i < event->arg_count; i++)
		g_string_append_printf(text, " %s=%s%" PRId64, event->args[i].name,
				       event->args[i].text ? event->args[i].text : "",
				       event->args[i].number);
}

static bool spell(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct transcript *transcript = (struct transcript *)sink;
	for (const struct event *event = events; event < events + count; event++) {
		int tid = tid_of(transcript->trace, event->thread);
		bool of_thread = event->kind <= EVENT_SAMPLE ||
				 (event->kind == EVENT_GAP && gap_is_in_thread_order(event->id));
		void *key = GINT_TO_POINTER(of_thread ? tid : 0);
		GString *text = g_tree_lookup(transcript->texts, key);
		if (!text)
			g_tree_insert(transcript->texts, key, text = g_string_new(NULL));
		g_string_append_printf(text, "%" PRIu64 " %d %d %d ", event->time_ns, tid,
				       event->kind, event->flags);
		spell_details(text, transcript->trace, event);
		g_string_append_c(text, '\n');
	}
	return true;
}

static int compare_keys(const void *a, const void *b, void *data)
{
	return (a > b) - (a < b);
}

static void text_free(void *text)
{
	g_string_free(text, true);
}

struct transcript *transcript_new(const struct trace *trace)
{
	struct transcript *transcript = g_new(struct transcript, 1);
	*transcript = (struct transcript){ { spell },
					   trace,
					   g_tree_new_full(compare_keys, NULL, NULL, text_free) };
	return transcript;
}

void transcript_free(struct transcript *transcript)
{
	g_tree_unref(transcript->texts);
	g_free(transcript);
}

char *transcript_text(const struct transcript *transcript)
{
	GString *all = g_string_new(NULL);
	for (GTreeNode *node = g_tree_node_first(transcript->texts); node;
	     node = g_tree_node_next(node))
		g_string_append(all, ((GString *)g_tree_node_value(node))->str);
	return g_string_free(all, false);
}
