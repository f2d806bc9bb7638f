#include "view/stacker.h"

#include "base/pages.h"
#include "formats/handoff.h"

enum {
	BLOCK_CALLS = 1 << 14
};

struct open_call {
	uint64_t start_ns;
	uint32_t tag;
};

struct open_calls {
	struct track *track;
	struct open_call *calls; // The first is a floor, which is nobody's caller.
	size_t depth, capacity;
	uint64_t now_ns; // Rows must be in order even if a damaged file is not.
};

struct ended_call {
	uint64_t start_ns, end_ns;
	uint32_t tag, depth;
	struct track *track;
};

#define BLOCK_BYTES (BLOCK_CALLS * sizeof(struct ended_call))

struct stacker {
	struct tracks *tracks;
	enum row_kind kind;
	GArray *threads; // struct open_calls
	struct handoff *handoff;
	struct ended_call *block;
	size_t count;
};

static bool lay_calls(void *unused, void *data, size_t size, GError **error)
{
	const struct ended_call *call = data, *end = call + size / sizeof(*call);
	for (; call < end; call++) {
		if (G_UNLIKELY(call->depth >= call->track->row_count))
			track_row(call->track, call->depth);
		row_append(&call->track->rows[call->depth], call->start_ns, call->end_ns,
			   call->tag);
	}
	return true;
}

static void open_calls_clear(void *open)
{
	g_free(((struct open_calls *)open)->calls);
}

struct stacker *stacker_new(struct tracks *tracks, enum row_kind kind)
{
	struct stacker *stacker = g_new(struct stacker, 1);
	*stacker = (struct stacker){ .tracks = tracks,
				     .kind = kind,
				     .threads = g_array_new(false, true, sizeof(struct open_calls)),
				     .handoff = handoff_new(lay_calls, NULL),
				     .block = pages_new(BLOCK_BYTES) };
	g_array_set_clear_func(stacker->threads, open_calls_clear);
	return stacker;
}

void stacker_free(struct stacker *stacker)
{
	if (!stacker)
		return;
	handoff_free(stacker->handoff);
	g_array_unref(stacker->threads);
	pages_free(stacker->block, BLOCK_BYTES);
	g_free(stacker);
}

static void stacker_send(struct stacker *stacker)
{
	struct block block = { stacker->block, BLOCK_BYTES, BLOCK_BYTES };
	handoff_swap(stacker->handoff, &block, NULL);
	stacker->block = block.data ? block.data : pages_new(BLOCK_BYTES);
	stacker->count = 0;
}

// With room for one more call.
static struct open_calls *open_calls_of(struct stacker *stacker, uint32_t thread)
{
	if (thread >= stacker->threads->len)
		g_array_set_size(stacker->threads, thread + 1);
	struct open_calls *open = &g_array_index(stacker->threads, struct open_calls, thread);
	if (!open->track)
		open->track = tracks_get(stacker->tracks,
					 (struct track_key){ stacker->kind, thread, NO_CPU, 0 });
	if (open->depth + 1 >= open->capacity) {
		open->capacity = 2 * open->capacity + 16;
		open->calls = g_renew(struct open_call, open->calls, open->capacity);
		open->calls[0] = (struct open_call){ .start_ns = UINT64_MAX };
	}
	return open;
}

// Whether a begin or an end comes next cannot be predicted. So each event is written down as
// both, and only the pointers tell which it was. Returns the first event that was not taken.
static const struct event *pair_edges(struct open_calls *open, const struct event *event,
				      const struct event *end, struct ended_call **out)
{
	const uint32_t thread = event->thread;
	struct open_call *calls = open->calls;
	struct track *track = open->track;
	struct ended_call *ended = *out;
	const size_t most = open->capacity - 1;
	size_t depth = open->depth;
	uint64_t now_ns = open->now_ns;
	for (; event < end && event->kind <= EVENT_END && event->thread == thread; event++) {
		size_t ends = event->kind == EVENT_END;
		if (G_UNLIKELY(depth - ends >= most - ends))
			break;
		now_ns = MAX(now_ns, event->time_ns);
		struct open_call top = calls[depth];
		uint32_t tag = event->id | (top.start_ns == now_ns ? SPAN_WITH_CALLER : 0);
		if (G_UNLIKELY(event->flags)) {
			tag |= span_begin_bits(event->flags);
			top.tag |= span_end_bits(event->flags);
		}
		*ended = (struct ended_call){ top.start_ns, now_ns, top.tag, depth - 1, track };
		calls[depth + 1] = (struct open_call){ now_ns, tag };
		ended += ends;
		depth += 1 - 2 * ends;
	}
	open->depth = depth;
	open->now_ns = now_ns;
	*out = ended;
	return event;
}

const struct event *stacker_take(struct stacker *stacker, const struct event *event,
				 const struct event *end)
{
	struct open_calls *open = open_calls_of(stacker, event->thread);
	if (event->kind == EVENT_END && !open->depth)
		return event + 1;
	struct ended_call *first = stacker->block + stacker->count, *ended = first;
	end = event + MIN((size_t)(end - event), BLOCK_CALLS - stacker->count);
	event = pair_edges(open, event, end, &ended);

	struct chart *chart = stacker->tracks->chart;
	chart->end_ns = MAX(chart->end_ns, open->now_ns);
	if (stacker->kind == ROW_CALLS)
		chart->call_count += ended - first;
	stacker->count += ended - first;
	if (stacker->count == BLOCK_CALLS)
		stacker_send(stacker);
	return event;
}

void stacker_finish(struct stacker *stacker)
{
	handoff_wait(stacker->handoff, NULL);
	lay_calls(NULL, stacker->block, stacker->count * sizeof(struct ended_call), NULL);
	stacker->count = 0;
}
