#include "calls/replay/merge.h"

#include <string.h>

// The events of one thread that wait: those from `first` to `end`.
struct queue {
	struct event *events;
	size_t first, end, capacity;
};

struct merge {
	struct sink sink;
	struct emitter *out;
	GArray *queues; // By thread.
	GArray *heap; // The threads that have events, the one with the earliest on top.
};

static struct queue *queue_of(const struct merge *merge, uint32_t thread)
{
	return &g_array_index(merge->queues, struct queue, thread);
}

static void append(struct merge *merge, const struct event *events, size_t count)
{
	if (merge->queues->len <= events->thread)
		g_array_set_size(merge->queues, events->thread + 1);
	struct queue *queue = queue_of(merge, events->thread);
	if (queue->first == queue->end)
		g_array_append_val(merge->heap, events->thread);
	if (queue->end + count > queue->capacity) {
		size_t waiting = queue->end - queue->first;
		if (waiting)
			memmove(queue->events, queue->events + queue->first,
				waiting * sizeof(*events));
		*queue = (struct queue){ queue->events, 0, waiting,
					 MAX(queue->capacity, 4 * (waiting + count)) };
		queue->events = g_renew(struct event, queue->events, queue->capacity);
	}
	memcpy(queue->events + queue->end, events, count * sizeof(*events));
	queue->end += count;
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct merge *merge = (struct merge *)sink;
	for (size_t first = 0, end; first < count; first = end) {
		end = first + 1;
		if (events[first].kind > EVENT_END) {
			emit(merge->out, events[first]);
			continue;
		}
		while (end < count && events[end].thread == events[first].thread &&
		       events[end].kind <= EVENT_END)
			end++;
		append(merge, events + first, end - first);
	}
	return true;
}

struct merge *merge_new(struct emitter *out)
{
	struct merge *merge = g_new(struct merge, 1);
	*merge = (struct merge){ { consume },
				 out,
				 g_array_new(false, true, sizeof(struct queue)),
				 g_array_new(false, false, sizeof(uint32_t)) };
	return merge;
}

void merge_free(struct merge *merge)
{
	if (!merge)
		return;
	for (uint32_t i = 0; i < merge->queues->len; i++)
		g_free(queue_of(merge, i)->events);
	g_array_unref(merge->queues);
	g_array_unref(merge->heap);
	g_free(merge);
}

struct sink *merge_sink(struct merge *merge)
{
	return &merge->sink;
}

bool merge_holds_others(const struct merge *merge, uint32_t thread)
{
	const GArray *heap = merge->heap;
	return heap->len > 1 || (heap->len && g_array_index(heap, uint32_t, 0) != thread);
}

static uint64_t time_at(const struct merge *merge, size_t place)
{
	if (place >= merge->heap->len)
		return UINT64_MAX;
	const struct queue *queue = queue_of(merge, g_array_index(merge->heap, uint32_t, place));
	return queue->events[queue->first].time_ns;
}

static void sift_down(struct merge *merge, size_t place)
{
	uint32_t *heap = (uint32_t *)merge->heap->data;
	for (;;) {
		size_t child = 2 * place + 1;
		child += time_at(merge, child + 1) < time_at(merge, child);
		if (time_at(merge, child) >= time_at(merge, place))
			return;
		uint32_t thread = heap[place];
		heap[place] = heap[child];
		heap[child] = thread;
		place = child;
	}
}

// Stops early at the end of a batch.
static void emit_until(struct emitter *out, struct queue *queue, uint64_t time_ns)
{
	const struct event *from = queue->events + queue->first;
	struct event *to = out->events + out->count;
	size_t count = 0, most = MIN(queue->end - queue->first, EMITTER_BATCH - out->count);
	for (; count < most && from[count].time_ns <= time_ns; count++)
		to[count] = from[count];
	queue->first += count;
	out->count += count;
	if (out->count == EMITTER_BATCH)
		emitter_flush(out, NULL);
}

void merge_release(struct merge *merge, uint64_t time_ns)
{
	for (size_t place = merge->heap->len / 2; place-- > 0;)
		sift_down(merge, place);
	while (merge->heap->len && time_at(merge, 0) <= time_ns) {
		struct queue *queue = queue_of(merge, g_array_index(merge->heap, uint32_t, 0));
		uint64_t until = MIN(time_ns, MIN(time_at(merge, 1), time_at(merge, 2)));
		emit_until(merge->out, queue, until);
		if (queue->first == queue->end) {
			// The thread may have ended.
			g_free(queue->events);
			*queue = (struct queue){ 0 };
			g_array_remove_index_fast(merge->heap, 0);
		}
		sift_down(merge, 0);
	}
}
