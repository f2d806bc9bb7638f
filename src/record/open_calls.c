#include "record/open_calls.h"

#include <string.h>

enum {
	MOST_CALLS = 1 << 16,
	MOST_UNINDEXED = 32,
};

void open_calls_clear(struct open_calls *calls)
{
	g_free(calls->list);
	g_clear_pointer(&calls->frames, g_hash_table_unref);
}

// The watch is mixed into the low half, which is all that GLib hashes.
static void *frame_key(uint32_t watch, uint32_t stack)
{
	return GSIZE_TO_POINTER((uint64_t)watch << 32 | (stack ^ watch));
}

static void count_frame(struct open_calls *calls, const struct open_call *call, int change)
{
	void *key = frame_key(call->entry.watch, call->entry.stack);
	int count = GPOINTER_TO_INT(g_hash_table_lookup(calls->frames, key)) + change;
	if (count)
		g_hash_table_insert(calls->frames, key, GINT_TO_POINTER(count));
	else
		g_hash_table_remove(calls->frames, key);
}

static void remove_range(struct open_calls *calls, size_t from, size_t count)
{
	for (size_t i = MIN(from + count, calls->indexed); i > from; i--, calls->indexed--)
		count_frame(calls, &calls->list[i - 1], -1);
	calls->count -= count;
	if (G_UNLIKELY(from < calls->count))
		memmove(calls->list + from, calls->list + from + count,
			(calls->count - from) * sizeof(*calls->list));
}

struct open_call *open_calls_push(struct open_calls *calls)
{
	if (G_UNLIKELY(calls->count == MOST_CALLS))
		remove_range(calls, 0, MOST_CALLS / 2);
	if (G_UNLIKELY(calls->count == calls->capacity)) {
		calls->capacity = MAX(4, 2 * calls->capacity);
		calls->list = g_renew(struct open_call, calls->list, calls->capacity);
	}
	return &calls->list[calls->count++];
}

void open_calls_remove(struct open_calls *calls, const struct open_call *call)
{
	remove_range(calls, call - calls->list, 1);
}

// Among those from `to` down to `from`.
static struct open_call *search(struct open_calls *calls, size_t from, size_t to, uint32_t watch,
				uint32_t stack)
{
	for (size_t i = to; i > from; i--) {
		struct open_call *call = &calls->list[i - 1];
		if (call->entry.stack == stack && call->entry.watch == watch)
			return call;
	}
	return NULL;
}

struct open_call *open_calls_find(struct open_calls *calls, uint32_t watch, uint32_t stack,
				  size_t reach)
{
	size_t top = calls->count - MIN(MIN(reach, MOST_UNINDEXED), calls->count);
	struct open_call *call = search(calls, top, calls->count, watch, stack);
	if (call || !top || reach <= MOST_UNINDEXED)
		return call;
	if (!calls->frames)
		calls->frames = g_hash_table_new(NULL, NULL);
	for (; calls->indexed < top; calls->indexed++)
		count_frame(calls, &calls->list[calls->indexed], 1);
	if (!g_hash_table_contains(calls->frames, frame_key(watch, stack)))
		return NULL;
	return search(calls, calls->count - MIN(reach, calls->count), top, watch, stack);
}
