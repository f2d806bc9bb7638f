#include "trace/sample_spans.h"

struct lane {
	GArray *open; // Stacks, outermost first; NO_STACK is the frame off the CPU.
	uint64_t until_ns;
};

struct sample_spans {
	const struct trace *trace;
	sample_span_fn *put;
	void *context;
	GArray *lanes; // By thread.
	GArray *frames; // Of the sample in hand, innermost first.
	bool bridges;
};

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_clear_pointer(&lane->open, g_array_unref);
}

struct sample_spans *sample_spans_new(const struct trace *trace, sample_span_fn *put, void *context)
{
	struct sample_spans *spans = g_new(struct sample_spans, 1);
	*spans = (struct sample_spans){ trace, put, context,
					g_array_new(false, true, sizeof(struct lane)),
					.frames = g_array_new(false, false, sizeof(uint32_t)) };
	g_array_set_clear_func(spans->lanes, lane_clear);
	return spans;
}

void sample_spans_free(struct sample_spans *spans)
{
	if (!spans)
		return;
	g_array_unref(spans->lanes);
	g_array_unref(spans->frames);
	g_free(spans);
}

void sample_spans_bridge_pauses(struct sample_spans *spans)
{
	spans->bridges = true;
}

static void put_edge(const struct sample_spans *spans, enum event_kind kind, uint32_t thread,
		     uint32_t stack, uint64_t time_ns)
{
	uint32_t function =
		stack == NO_STACK ? OFF_CPU_FRAME : trace_stack(spans->trace, stack)->function;
	spans->put(spans->context,
		   &(struct event){
			   .kind = kind, .time_ns = time_ns, .thread = thread, .id = function });
}

static void close_down_to(const struct sample_spans *spans, uint32_t thread, size_t depth,
			  uint64_t time_ns)
{
	GArray *open = g_array_index(spans->lanes, struct lane, thread).open;
	for (size_t i = open->len; i > depth; i--)
		put_edge(spans, EVENT_END, thread, g_array_index(open, uint32_t, i - 1), time_ns);
	g_array_set_size(open, depth);
}

void sample_spans_add(struct sample_spans *spans, const struct event *sample)
{
	if (sample->thread >= spans->lanes->len)
		g_array_set_size(spans->lanes, sample->thread + 1);
	struct lane *lane = &g_array_index(spans->lanes, struct lane, sample->thread);
	if (!lane->open)
		lane->open = g_array_new(false, false, sizeof(uint32_t));
	bool paused = sample->time_ns > lane->until_ns + sample->weight_ns / 2;
	uint64_t left_ns = paused ? lane->until_ns : sample->time_ns;
	if (paused && !spans->bridges)
		close_down_to(spans, sample->thread, 0, left_ns);
	lane->until_ns = sample->time_ns + sample->weight_ns;

	GArray *frames = g_array_set_size(spans->frames, 0);
	if (sample->flags & EVENT_OFF_CPU)
		g_array_append_vals(frames, &(uint32_t){ NO_STACK }, 1);
	for (uint32_t s = sample->id; s != NO_STACK; s = trace_stack(spans->trace, s)->parent)
		g_array_append_val(frames, s);
	size_t depth = 0;
	while (depth < MIN(frames->len, lane->open->len) &&
	       g_array_index(frames, uint32_t, frames->len - 1 - depth) ==
		       g_array_index(lane->open, uint32_t, depth))
		depth++;
	close_down_to(spans, sample->thread, depth, left_ns);
	for (; depth < frames->len; depth++) {
		uint32_t stack = g_array_index(frames, uint32_t, frames->len - 1 - depth);
		g_array_append_val(lane->open, stack);
		put_edge(spans, EVENT_BEGIN, sample->thread, stack, sample->time_ns);
	}
}

void sample_spans_end(struct sample_spans *spans, uint32_t thread, uint64_t latest_ns)
{
	if (thread >= spans->lanes->len)
		return;
	const struct lane *lane = &g_array_index(spans->lanes, struct lane, thread);
	if (lane->open)
		close_down_to(spans, thread, 0, MIN(lane->until_ns, latest_ns));
}

void sample_spans_finish(struct sample_spans *spans)
{
	for (uint32_t thread = 0; thread < spans->lanes->len; thread++)
		sample_spans_end(spans, thread, UINT64_MAX);
}
