#include "record/key_pairs.h"

enum {
	MOST_OPEN_KEYS = 1 << 18
};

struct keyed_event {
	uint64_t key;
	size_t trigger;
	struct watch_event event;
};

struct key_pairs {
	const struct triggers *triggers;
	pair_handler *handle;
	void *data;
	GArray *waiting;
	bool unsorted;
	GHashTable *open; // The begins, as a set of struct keyed_event.
};

static unsigned key_hash(const void *keyed)
{
	return (((const struct keyed_event *)keyed)->key * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
}

static int key_equal(const void *left, const void *right)
{
	const struct keyed_event *a = left, *b = right;
	return a->key == b->key && a->trigger == b->trigger && a->event.pid == b->event.pid;
}

static uint64_t time_of(const void *keyed)
{
	return ((const struct keyed_event *)keyed)->event.time_ns;
}

struct key_pairs *key_pairs_new(const struct triggers *triggers, pair_handler *handle, void *data)
{
	struct key_pairs *pairs = g_new(struct key_pairs, 1);
	*pairs = (struct key_pairs){
		triggers,
		handle,
		data,
		g_array_new(false, false, sizeof(struct keyed_event)),
		.open = g_hash_table_new_full(key_hash, key_equal, g_free, NULL),
	};
	return pairs;
}

void key_pairs_free(struct key_pairs *pairs)
{
	if (!pairs)
		return;
	g_array_unref(pairs->waiting);
	g_hash_table_unref(pairs->open);
	g_free(pairs);
}

void key_pairs_add(struct key_pairs *pairs, size_t trigger, const struct watch_event *event)
{
	GArray *waiting = pairs->waiting;
	struct keyed_event keyed = { event->args[pairs->triggers->list[trigger].key], trigger,
				     *event };
	pairs->unsorted |= waiting->len &&
			   time_of(&g_array_index(waiting, struct keyed_event, waiting->len - 1)) >
				   event->time_ns;
	g_array_append_val(waiting, keyed);
}

static int is_older(void *keyed, void *value, void *cutoff_ns)
{
	return time_of(keyed) <= *(uint64_t *)cutoff_ns;
}

// Forgets the keys that were opened in the first half of the time that all of them span.
static void forget_old_keys(GHashTable *open, uint64_t now_ns)
{
	uint64_t oldest = now_ns;
	GHashTableIter iter;
	g_hash_table_iter_init(&iter, open);
	for (void *keyed; g_hash_table_iter_next(&iter, &keyed, NULL);)
		oldest = MIN(oldest, time_of(keyed));
	uint64_t cutoff = oldest + (now_ns - oldest) / 2;
	g_hash_table_foreach_remove(open, is_older, &cutoff);
}

static void take(struct key_pairs *pairs, const struct keyed_event *keyed)
{
	const struct trigger *trigger = &pairs->triggers->list[keyed->trigger];
	const struct keyed_event *begin =
		keyed->event.watch == trigger->end ? g_hash_table_lookup(pairs->open, keyed) : NULL;
	if (begin) {
		pairs->handle(pairs->data, keyed->trigger, &begin->event, &keyed->event);
		g_hash_table_remove(pairs->open, keyed);
	}
	if (keyed->event.watch != trigger->begin)
		return;
	if (g_hash_table_size(pairs->open) >= MOST_OPEN_KEYS)
		forget_old_keys(pairs->open, time_of(keyed));
	g_hash_table_add(pairs->open, g_memdup2(keyed, sizeof(*keyed)));
}

static int compare_times(const void *a, const void *b)
{
	return (time_of(a) > time_of(b)) - (time_of(a) < time_of(b));
}

bool key_pairs_settle(struct key_pairs *pairs, uint64_t now_ns)
{
	GArray *waiting = pairs->waiting;
	if (pairs->unsorted)
		g_array_sort(waiting, compare_times); // A stable sort.
	pairs->unsorted = false;
	const struct keyed_event *all = (struct keyed_event *)waiting->data;
	size_t done = 0;
	for (; done < waiting->len && time_of(&all[done]) < now_ns; done++)
		take(pairs, &all[done]);
	if (done)
		g_array_remove_range(waiting, 0, done);
	return waiting->len;
}

size_t key_pairs_forget(struct key_pairs *pairs)
{
	size_t dropped = pairs->waiting->len;
	g_array_set_size(pairs->waiting, 0);
	g_hash_table_remove_all(pairs->open);
	return dropped;
}
