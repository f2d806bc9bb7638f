#include "store.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
	BUFFER_ENTRIES = 32,
	COMPACT_AT_RUNS = 12,
	MAX_RUNS = 64
};

struct entry {
	uint32_t key;
	uint32_t value;
};

struct run {
	struct entry *entries;
	size_t count;
};

struct store {
	pthread_mutex_t lock;
	pthread_cond_t runs_changed;
	struct entry buffer[BUFFER_ENTRIES];
	size_t buffered;
	struct run runs[MAX_RUNS]; // Oldest first.
	size_t run_count;
};

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);
	if (!memory)
		abort();
	return memory;
}

static int compare_keys(const void *a, const void *b)
{
	const struct entry *x = a, *y = b;
	return (x->key > y->key) - (x->key < y->key);
}

static struct entry *search_buffer(struct store *store, uint32_t key)
{
	for (size_t i = 0; i < store->buffered; i++)
		if (store->buffer[i].key == key)
			return &store->buffer[i];
	return NULL;
}

static const struct entry *search_run(const struct run *run, uint32_t key)
{
	size_t low = 0, high = run->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (run->entries[middle].key < key)
			low = middle + 1;
		else
			high = middle;
	}
	return low < run->count && run->entries[low].key == key ? &run->entries[low] : NULL;
}

uint32_t lookup(struct store *store, uint32_t key)
{
	pthread_mutex_lock(&store->lock);
	const struct entry *entry = search_buffer(store, key);
	for (size_t i = store->run_count; !entry && i > 0; i--)
		entry = search_run(&store->runs[i - 1], key);
	uint32_t value = entry ? entry->value : 0;
	pthread_mutex_unlock(&store->lock);
	return value;
}

static void flush_buffer(struct store *store)
{
	struct run run = { allocate(store->buffered, sizeof(struct entry)), store->buffered };
	memcpy(run.entries, store->buffer, run.count * sizeof(struct entry));
	qsort(run.entries, run.count, sizeof(struct entry), compare_keys);
	store->runs[store->run_count++] = run;
	store->buffered = 0;
	if (store->run_count >= COMPACT_AT_RUNS)
		pthread_cond_broadcast(&store->runs_changed);
}

void insert(struct store *store, uint32_t key, uint32_t value)
{
	pthread_mutex_lock(&store->lock);
	while (store->run_count == MAX_RUNS)
		pthread_cond_wait(&store->runs_changed, &store->lock);
	struct entry *entry = search_buffer(store, key);
	if (!entry)
		entry = &store->buffer[store->buffered++];
	*entry = (struct entry){ key, value };
	if (store->buffered == BUFFER_ENTRIES)
		flush_buffer(store);
	pthread_mutex_unlock(&store->lock);
}

// Where several runs have a key, the newest wins.
static struct run merge_runs(const struct run *runs, size_t count)
{
	size_t next[MAX_RUNS] = { 0 }, total = 0;
	for (size_t i = 0; i < count; i++)
		total += runs[i].count;
	struct run merged = { allocate(total, sizeof(struct entry)), 0 };
	for (size_t taken = 0; taken < total; taken++) {
		const struct entry *least = NULL;
		size_t from = 0;
		for (size_t i = 0; i < count; i++) {
			const struct entry *head = &runs[i].entries[next[i]];
			if (next[i] < runs[i].count && (!least || head->key < least->key)) {
				least = head;
				from = i;
			}
		}
		if (!least)
			break;
		next[from]++;
		bool replaces = merged.count && merged.entries[merged.count - 1].key == least->key;
		merged.count += !replaces;
		merged.entries[merged.count - 1] = *least;
	}
	return merged;
}

static void compact(struct store *store)
{
	struct run merged = merge_runs(store->runs, store->run_count);
	for (size_t i = 0; i < store->run_count; i++)
		free(store->runs[i].entries);
	store->runs[0] = merged;
	store->run_count = 1;
}

// The flaw to be found: the lock is held for the whole of a compaction.
static void *run_compactor(void *data)
{
	struct store *store = data;
	pthread_setname_np(pthread_self(), "compactor");
	for (;;) {
		pthread_mutex_lock(&store->lock);
		while (store->run_count < COMPACT_AT_RUNS)
			pthread_cond_wait(&store->runs_changed, &store->lock);
		compact(store);
		pthread_cond_broadcast(&store->runs_changed);
		pthread_mutex_unlock(&store->lock);
	}
	return NULL;
}

struct store *store_open(uint32_t count)
{
	struct store *store = allocate(1, sizeof(*store));
	pthread_mutex_init(&store->lock, NULL);
	pthread_cond_init(&store->runs_changed, NULL);
	struct run run = { allocate(count, sizeof(struct entry)), count };
	for (uint32_t key = 0; key < count; key++)
		run.entries[key] = (struct entry){ key, key };
	store->runs[store->run_count++] = run;
	pthread_t compactor;
	if (pthread_create(&compactor, NULL, run_compactor, store) != 0)
		abort();
	return store;
}
