#include "analysis/wakeups.h"

#include "trace/histogram.h"

enum {
	WORST_CASES = 10
};

struct latency {
	uint64_t ns, woken_ns;
	uint32_t thread, waker;
	uint16_t cpu;
};

struct latencies {
	struct histogram histogram;
	uint64_t total_ns;
	struct latency worst[WORST_CASES]; // Longest first.
};

struct pair {
	uint64_t key; // The waker, above the thread woken.
	uint64_t count;
};

struct woken_thread {
	struct latencies latencies;
	struct pair *last_pair;
};

struct wakeups {
	GPtrArray *threads; // struct woken_thread, or NULL.
	GHashTable *pairs;
};

static void woken_thread_free(void *data)
{
	struct woken_thread *thread = data;
	if (thread)
		histogram_clear(&thread->latencies.histogram);
	g_free(thread);
}

static unsigned pair_hash(const void *data)
{
	return ((const struct pair *)data)->key * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

struct wakeups *wakeups_new(void)
{
	struct wakeups *wakeups = g_new(struct wakeups, 1);
	wakeups->threads = g_ptr_array_new_with_free_func(woken_thread_free);
	wakeups->pairs = g_hash_table_new_full(pair_hash, g_int64_equal, g_free, NULL);
	return wakeups;
}

void wakeups_free(struct wakeups *wakeups)
{
	if (!wakeups)
		return;
	g_ptr_array_unref(wakeups->threads);
	g_hash_table_unref(wakeups->pairs);
	g_free(wakeups);
}

static inline struct woken_thread *find_thread(const struct wakeups *wakeups, uint32_t id)
{
	return id < wakeups->threads->len ? wakeups->threads->pdata[id] : NULL;
}

static inline struct woken_thread *thread_of(struct wakeups *wakeups, uint32_t id)
{
	struct woken_thread *thread = find_thread(wakeups, id);
	if (G_LIKELY(thread))
		return thread;
	if (id >= wakeups->threads->len)
		g_ptr_array_set_size(wakeups->threads, id + 1);
	return wakeups->threads->pdata[id] = g_new0(struct woken_thread, 1);
}

void wakeups_add(struct wakeups *wakeups, const struct state_span *sleep)
{
	struct woken_thread *thread = thread_of(wakeups, sleep->thread);
	struct pair wanted = { (uint64_t)sleep->by << 32 | sleep->thread, 0 };
	if (!thread->last_pair || thread->last_pair->key != wanted.key)
		thread->last_pair = g_hash_table_lookup(wakeups->pairs, &wanted);
	if (!thread->last_pair) {
		thread->last_pair = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(wakeups->pairs, thread->last_pair);
	}
	thread->last_pair->count++;
}

static inline void rank(struct latencies *latencies, struct latency latency)
{
	size_t place = WORST_CASES;
	for (; place && latency.ns > latencies->worst[place - 1].ns; place--)
		if (place < WORST_CASES)
			latencies->worst[place] = latencies->worst[place - 1];
	if (place < WORST_CASES)
		latencies->worst[place] = latency;
}

void wakeups_add_latency(struct wakeups *wakeups, const struct state_span *wait)
{
	struct latencies *latencies = &thread_of(wakeups, wait->thread)->latencies;
	uint64_t ns = wait->to_ns - wait->ready_ns;
	histogram_add(&latencies->histogram, ns);
	latencies->total_ns += ns;
	rank(latencies, (struct latency){ ns, wait->ready_ns, wait->thread, wait->by, wait->cpu });
}

static json_t *describe_latencies(const struct latencies *latencies)
{
	const struct histogram *histogram = &latencies->histogram;
	json_t *row = json_object();
	field_set_count(row, "count", histogram->count);
	field_set_count(row, "total_ns", latencies->total_ns);
	field_set_count(row, "p50_ns", histogram_quantile(histogram, 0.5));
	field_set_count(row, "p90_ns", histogram_quantile(histogram, 0.9));
	field_set_count(row, "p99_ns", histogram_quantile(histogram, 0.99));
	field_set_count(row, "p999_ns", histogram_quantile(histogram, 0.999));
	field_set_count(row, "max_ns", histogram->max);
	field_set_count(row, "max_at_ns", latencies->worst[0].woken_ns);
	return row;
}

json_t *wakeups_latency_of(const struct wakeups *wakeups, uint32_t thread)
{
	const struct woken_thread *found = find_thread(wakeups, thread);
	return describe_latencies(found ? &found->latencies : &(struct latencies){ 0 });
}

static json_t *describe_all_latencies(const struct wakeups *wakeups, const struct trace *trace,
				      const bool *chosen)
{
	struct latencies all = { 0 };
	for (size_t id = 0; id < wakeups->threads->len; id++) {
		const struct woken_thread *thread = find_thread(wakeups, id);
		if (!thread || !chosen[id])
			continue;
		histogram_merge(&all.histogram, &thread->latencies.histogram);
		all.total_ns += thread->latencies.total_ns;
		for (size_t i = 0; i < WORST_CASES; i++)
			rank(&all, thread->latencies.worst[i]);
	}
	json_t *object = describe_latencies(&all), *worst = json_array();
	for (size_t i = 0; i < WORST_CASES && all.worst[i].ns; i++) {
		json_t *row = sched_row_of_thread(trace, all.worst[i].thread);
		field_set_count(row, "ns", all.worst[i].ns);
		field_set_count(row, "time_ns", all.worst[i].woken_ns);
		field_set_count(row, "cpu", all.worst[i].cpu);
		json_object_set_new(row, "waker", sched_row_of_thread(trace, all.worst[i].waker));
		json_array_append_new(worst, row);
	}
	json_object_set_new(object, "worst", worst);
	histogram_clear(&all.histogram);
	return object;
}

static int by_key(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;
	return (a->key > b->key) - (a->key < b->key);
}

void wakeups_describe(const struct wakeups *wakeups, const struct trace *trace, const bool *chosen,
		      json_t *object)
{
	json_object_set_new(object, "wakeup_latency",
			    describe_all_latencies(wakeups, trace, chosen));
	json_t *rows = json_array();
	g_autoptr(GList) pairs = g_list_sort(g_hash_table_get_keys(wakeups->pairs), by_key);
	for (const GList *item = pairs; item; item = item->next) {
		const struct pair *pair = item->data;
		uint32_t waker = pair->key >> 32, woken = pair->key;
		if (!chosen[woken] && (waker == NO_THREAD || !chosen[waker]))
			continue;
		json_array_append_new(rows, json_pack("{so so sI}", "waker",
						      sched_row_of_thread(trace, waker), "woken",
						      sched_row_of_thread(trace, woken), "count",
						      (json_int_t)pair->count));
	}
	rows_sort(rows, "count");
	json_object_set_new(object, "wakers", rows);
}
