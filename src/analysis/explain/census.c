#include "analysis/explain/census.h"

#include "analysis/explain/waits.h"
#include "formats/recursion_tables.h"
#include "trace/timed_call.h"

enum {
	MOST_DRAWN = 64
};

struct frame {
	uint64_t start_ns, idle_ns;
	uint32_t function;
	uint8_t flags;
	bool outermost;
};

struct lane {
	struct recursion recursion; // First: see recursion_tables.h.
	struct frame *frames; // Frame 0 is a floor.
	size_t top, capacity;
	bool sampled;
	uint64_t samples, first_sample_ns, last_sample_ns;
};

struct entry {
	struct function_census census;
	bool waits_for_work;
};

struct census {
	const struct trace *trace;
	struct range range;
	size_t most_slowest;
	GArray *functions, *lanes;
	size_t recursion_entries;
	uint64_t random, last_ns;
	bool has_calls;
};

static void entry_clear(void *data)
{
	struct function_census *function = data;
	histogram_clear(&function->durations);
	g_clear_pointer(&function->drawn, g_array_unref);
	g_clear_pointer(&function->slowest, g_array_unref);
}

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_free(lane->frames);
	g_free(lane->recursion.until_ns);
}

struct census *census_new(const struct trace *trace, const struct range *range, size_t most_slowest)
{
	struct census *census = g_new(struct census, 1);
	*census = (struct census){ trace, *range, most_slowest,
				   g_array_new(false, true, sizeof(struct entry)),
				   .lanes = g_array_new(false, true, sizeof(struct lane)) };
	g_array_set_clear_func(census->functions, entry_clear);
	g_array_set_clear_func(census->lanes, lane_clear);
	return census;
}

void census_free(struct census *census)
{
	if (!census)
		return;
	g_array_unref(census->functions);
	g_array_unref(census->lanes);
	g_free(census);
}

static struct lane *lane_of(struct census *census, uint32_t thread)
{
	if (G_UNLIKELY(thread >= census->lanes->len))
		g_array_set_size(census->lanes, thread + 1);
	return &g_array_index(census->lanes, struct lane, thread);
}

static struct call call_of(const struct lane *lane, const struct frame *frame,
			   const struct event *end)
{
	uint64_t duration_ns = end->time_ns - frame->start_ns;
	return (struct call){ frame->start_ns,
			      duration_ns,
			      end->thread,
			      end->id,
			      frame->flags & EVENT_INFERRED,
			      end->flags & (EVENT_INFERRED | EVENT_UNFINISHED),
			      end->flags & EVENT_UNFINISHED,
			      frame->idle_ns > duration_ns / 10,
			      lane->sampled };
}

static void keep_if_slow(const struct census *census, struct function_census *function,
			 struct call call)
{
	const struct range *range = &census->range;
	if (!range_has_thread(range, call.thread) || call.start_ns >= range->to_ns ||
	    call.start_ns + call.duration_ns < range->from_ns)
		return;
	if (!function->slowest)
		function->slowest = g_array_new(false, false, sizeof(struct call));
	GArray *calls = function->slowest;
	size_t place = calls->len;
	while (place && g_array_index(calls, struct call, place - 1).duration_ns < call.duration_ns)
		place--;
	g_array_insert_val(calls, place, call);
	if (calls->len < census->most_slowest)
		return;
	g_array_set_size(calls, census->most_slowest);
	function->bar_ns = g_array_index(calls, struct call, calls->len - 1).duration_ns + 1;
}

static void draw(struct function_census *function, size_t place, struct call call)
{
	if (!function->drawn)
		function->drawn = g_array_new(false, false, sizeof(struct call));
	if (function->drawn->len < MOST_DRAWN)
		g_array_append_val(function->drawn, call);
	else
		g_array_index(function->drawn, struct call, place) = call;
}

static void take_end(struct census *census, struct lane *lane, const struct event *end)
{
	struct entry *entry = &g_array_index(census->functions, struct entry, end->id);
	struct function_census *function = &entry->census;
	struct frame *frame = &lane->frames[lane->top--];
	uint64_t duration_ns = end->time_ns - frame->start_ns;
	if (entry->waits_for_work)
		frame->idle_ns = duration_ns;
	frame[-1].idle_ns += frame->idle_ns;
	if (!frame->outermost)
		return;
	if (lane->recursion.size)
		recursion_leave(&lane->recursion, end->id);
	if (G_UNLIKELY(duration_ns >= function->bar_ns))
		keep_if_slow(census, function, call_of(lane, frame, end));
	if (((frame->flags | end->flags) & (EVENT_INFERRED | EVENT_UNFINISHED)) || lane->sampled)
		return;
	histogram_add(&function->durations, duration_ns);
	// Reservoir sampling, with Knuth's generator, so that each run gives the same answer.
	census->random = census->random * 6364136223846793005u + 1442695040888963407u;
	uint64_t place = (unsigned __int128)census->random * function->durations.count >> 64;
	if (G_UNLIKELY(place < MOST_DRAWN))
		draw(function, place, call_of(lane, frame, end));
}

static void renew_recursion(struct census *census, struct lane *lane)
{
	recursion_renew(&lane->recursion, census->functions->len, census->lanes,
			&census->recursion_entries);
	for (size_t i = 1; i <= lane->top; i++)
		recursion_enter(&lane->recursion, lane->frames[i].function, 0, UINT64_MAX);
}

static void take_begin(struct census *census, struct lane *lane, const struct event *begin)
{
	if (G_UNLIKELY(begin->id >= lane->recursion.size))
		renew_recursion(census, lane);
	if (G_UNLIKELY(lane->top + 1 >= lane->capacity)) {
		lane->capacity = 2 * lane->capacity + 16;
		lane->frames = g_renew(struct frame, lane->frames, lane->capacity);
		lane->frames[0] = (struct frame){ 0 };
	}
	bool outermost = recursion_enter(&lane->recursion, begin->id, begin->time_ns, UINT64_MAX);
	lane->frames[++lane->top] =
		(struct frame){ begin->time_ns, 0, begin->id, begin->flags, outermost };
}

static void take_sample(struct census *census, const struct event *sample)
{
	struct lane *lane = lane_of(census, sample->thread);
	lane->sampled = true;
	if (!range_has_thread(&census->range, sample->thread) ||
	    sample->time_ns < census->range.from_ns || sample->time_ns >= census->range.to_ns)
		return;
	if (!lane->samples++)
		lane->first_sample_ns = sample->time_ns;
	lane->last_sample_ns = sample->time_ns + sample->weight_ns;
}

void census_feed(struct census *census, const struct event *events, size_t count)
{
	while (census->functions->len < trace_function_count(census->trace)) {
		const char *name = trace_function(census->trace, census->functions->len)->name;
		struct entry entry = { .waits_for_work = wait_role_of(name) == WAIT_FOR_WORK };
		g_array_append_val(census->functions, entry);
	}
	for (const struct event *event = events; event < events + count; event++) {
		census->last_ns = MAX(census->last_ns, event->time_ns);
		if (event->kind == EVENT_BEGIN) {
			take_begin(census, lane_of(census, event->thread), event);
		} else if (event->kind == EVENT_END) {
			struct lane *lane = lane_of(census, event->thread);
			census->has_calls |= !lane->sampled;
			take_end(census, lane, event);
		} else if (event->kind == EVENT_SAMPLE) {
			take_sample(census, event);
		}
	}
}

const struct function_census *census_of(const struct census *census, uint32_t function)
{
	static const struct function_census unseen;
	if (function >= census->functions->len)
		return &unseen;
	return &g_array_index(census->functions, struct entry, function).census;
}

uint64_t census_last_ns(const struct census *census)
{
	return census->last_ns;
}

struct call census_most_sampled(const struct census *census)
{
	struct call busiest = { .thread = NO_THREAD, .function = NO_FUNCTION, .sampled = true };
	uint64_t most = 0;
	for (uint32_t thread = 0; thread < census->lanes->len; thread++) {
		const struct lane *lane = &g_array_index(census->lanes, struct lane, thread);
		if (lane->samples <= most)
			continue;
		most = lane->samples;
		busiest.thread = thread;
		busiest.start_ns = lane->first_sample_ns;
		busiest.duration_ns = lane->last_sample_ns - lane->first_sample_ns;
	}
	return busiest;
}

bool census_has_calls(const struct census *census)
{
	return census->has_calls;
}
