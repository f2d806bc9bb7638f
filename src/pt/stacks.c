#include "pt/stacks.h"

#include "base/units.h"
#include "pt/flow.h"

#define DEFAULT_MEMORY ((size_t)128 << 20)

struct stack_builder {
	struct trace *trace;
	uint32_t return_slack;
	struct step_spool spool;
	struct parking *parking;
	struct callees *callees;
	GPtrArray *flows; // By the trace's thread index; NULL for a thread without branches.
	GHashTable *gaps;
	uint64_t start_ns;
};

static void flow_free(void *flow)
{
	if (flow)
		flow_clear(flow);
	g_free(flow);
}

struct stack_builder *stack_builder_new(struct trace *trace, struct stack_options options)
{
	struct stack_builder *builder = g_new(struct stack_builder, 1);
	*builder = (struct stack_builder){
		.trace = trace,
		.return_slack = options.return_slack,
		.parking = parking_new(),
		.callees = callees_new(),
		.flows = g_ptr_array_new_with_free_func(flow_free),
		.gaps = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.start_ns = UINT64_MAX,
	};
	step_spool_init(&builder->spool, options.memory ?: DEFAULT_MEMORY);
	return builder;
}

void stack_builder_free(struct stack_builder *builder)
{
	if (!builder)
		return;
	g_ptr_array_unref(builder->flows);
	g_hash_table_unref(builder->gaps);
	parking_free(builder->parking);
	callees_free(builder->callees);
	step_spool_clear(&builder->spool);
	g_free(builder);
}

void stack_builder_add(struct stack_builder *builder, int32_t pid, int32_t tid,
		       const struct branch *branches, size_t count)
{
	if (!count)
		return;
	uint32_t thread = trace_add_thread(builder->trace, pid, tid, NULL);
	if (thread >= builder->flows->len)
		g_ptr_array_set_size(builder->flows, thread + 1);
	struct flow *flow = builder->flows->pdata[thread];
	if (!flow) {
		flow = builder->flows->pdata[thread] = g_new0(struct flow, 1);
		flow->trace = builder->trace;
		flow->callees = builder->callees;
		frames_init(&flow->frames, pid, builder->return_slack, builder->parking,
			    &builder->spool);
		builder->start_ns = MIN(builder->start_ns, branches[0].time_ns);
	}
	flow_follow(flow, branches, count, builder->gaps);
}

uint64_t stack_builder_start_ns(const struct stack_builder *builder)
{
	return builder->start_ns;
}

static void warn_of_gaps(struct stack_builder *builder)
{
	g_autoptr(GList) reasons =
		g_list_sort(g_hash_table_get_keys(builder->gaps), (GCompareFunc)g_strcmp0);
	for (const GList *reason = reasons; reason; reason = reason->next) {
		size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(builder->gaps, reason->data));
		trace_warn(builder->trace, "%s %s marked in the trace: %s", count_text(count).text,
			   count == 1 ? "gap is" : "gaps are", (const char *)reason->data);
	}
}

bool stack_builder_finish(struct stack_builder *builder, const struct clock_scale *scale,
			  struct emitter *out, GError **error)
{
	g_autofree uint32_t *functions = callees_resolve(builder->callees, builder->trace);
	for (uint32_t thread = 0; thread < builder->flows->len; thread++) {
		struct flow *flow = builder->flows->pdata[thread];
		if (!flow)
			continue;
		struct timeline *timeline = &flow->frames.timeline;
		timeline_settle(timeline, timeline->now_ns);
		timeline->moment = 0;
		frames_abandon(&flow->frames, EVENT_UNFINISHED);
		if (!timeline_emit(timeline, thread, functions, scale, out, error))
			return false;
	}
	warn_of_gaps(builder);
	return true;
}
