#include "analysis/wakeups.h"

#include "trace/event.h"

struct pair {
	uint64_t key; // The waker, above the thread woken.
	uint64_t count;
};

struct wakeups {
	GPtrArray *threads; // struct latencies, or NULL.
	GHashTable *pairs;
};

static void latencies_free(void *data)
{
	struct latencies *latencies = data;
	if (latencies)
		histogram_clear(&latencies->histogram);
	g_free(latencies);
}

static unsigned pair_hash(const void *data)
{
	return ((const struct pair *)data)->key * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

struct wakeups *wakeups_new(void)
{
	struct wakeups *wakeups = g_new(struct wakeups, 1);
	wakeups->threads = g_ptr_array_new_with_free_func(latencies_free);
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

void wakeups_forget(struct wakeups *wakeups)
{
	g_ptr_array_set_size(wakeups->threads, 0);
	g_hash_table_remove_all(wakeups->pairs);
}

static struct latencies *find_thread(const struct wakeups *wakeups, uint32_t id)
{
	return id < wakeups->threads->len ? wakeups->threads->pdata[id] : NULL;
}

struct latencies *wakeups_latencies(struct wakeups *wakeups, uint32_t thread)
{
	if (thread >= wakeups->threads->len)
		g_ptr_array_set_size(wakeups->threads, thread + 1);
	if (!wakeups->threads->pdata[thread])
		wakeups->threads->pdata[thread] = g_new0(struct latencies, 1);
	return wakeups->threads->pdata[thread];
}

uint64_t *wakeups_count(struct wakeups *wakeups, uint32_t waker, uint32_t woken)
{
	struct pair wanted = { (uint64_t)waker << 32 | woken, 0 };
	struct pair *pair = g_hash_table_lookup(wakeups->pairs, &wanted);
	if (!pair) {
		pair = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(wakeups->pairs, pair);
	}
	return &pair->count;
}

static void rank(struct latencies *latencies, struct latency latency)
{
	size_t place = WORST_CASES;
	for (; place && latency.ns > latencies->worst[place - 1].ns; place--)
		if (place < WORST_CASES)
			latencies->worst[place] = latencies->worst[place - 1];
	if (place < WORST_CASES)
		latencies->worst[place] = latency;
}

void latencies_add(struct latencies *latencies, struct latency latency)
{
	histogram_add(&latencies->histogram, latency.ns);
	latencies->total_ns += latency.ns;
	rank(latencies, latency);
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
	const struct latencies *found = find_thread(wakeups, thread);
	return describe_latencies(found ? found : &(struct latencies){ 0 });
}

static json_t *describe_all_latencies(const struct wakeups *wakeups, const struct trace *trace,
				      const bool *chosen)
{
	struct latencies all = { 0 };
	for (size_t id = 0; id < wakeups->threads->len; id++) {
		const struct latencies *thread = find_thread(wakeups, id);
		if (!thread || !chosen[id])
			continue;
		histogram_merge(&all.histogram, &thread->histogram);
		all.total_ns += thread->total_ns;
		for (size_t i = 0; i < WORST_CASES; i++)
			rank(&all, thread->worst[i]);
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

// A thread is in many pairs. `rows` only borrows from the results.
static json_t *shared_row(GHashTable *rows, const struct trace *trace, uint32_t thread)
{
	json_t *row = json_incref(g_hash_table_lookup(rows, GUINT_TO_POINTER(thread)));
	if (!row) {
		row = sched_row_of_thread(trace, thread);
		g_hash_table_insert(rows, GUINT_TO_POINTER(thread), row);
	}
	return row;
}

void wakeups_describe(const struct wakeups *wakeups, const struct trace *trace, const bool *chosen,
		      json_t *object)
{
	json_object_set_new(object, "wakeup_latency",
			    describe_all_latencies(wakeups, trace, chosen));
	json_t *rows = json_array();
	g_autoptr(GHashTable) threads = g_hash_table_new(NULL, NULL);
	g_autoptr(GList) pairs = g_list_sort(g_hash_table_get_keys(wakeups->pairs), by_key);
	for (const GList *item = pairs; item; item = item->next) {
		const struct pair *pair = item->data;
		uint32_t waker = pair->key >> 32, woken = pair->key;
		if (!chosen[woken] && (waker == NO_THREAD || !chosen[waker]))
			continue;
		json_array_append_new(rows, json_pack("{so so sI}", "waker",
						      shared_row(threads, trace, waker), "woken",
						      shared_row(threads, trace, woken), "count",
						      (json_int_t)pair->count));
	}
	rows_sort(rows, "count");
	json_object_set_new(object, "wakers", rows);
}
