// A wait and a turn on the CPU overlap, and either may end first. A wait that has ended is kept
// until the turn does. A turn that has ended is held until the wait proves to be one.
#include "analysis/antagonists.h"

enum {
	MOST_SPANS = 10000
};

struct overlap {
	uint64_t from_ns, to_ns;
	uint32_t thread;
	uint16_t cpu;
};

struct total {
	uint64_t ns, count;
};

struct tally {
	GHashTable *totals; // Thread -> struct total
	GArray *overlaps; // The first MOST_SPANS.
	uint64_t count;
};

struct antagonists {
	struct sched_range range;
	GArray *waits; // struct overlap, without a thread.
	struct tally held, certain;
};

static void tally_init(struct tally *tally)
{
	tally->totals = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	tally->overlaps = g_array_new(false, false, sizeof(struct overlap));
}

static void tally_clear(struct tally *tally)
{
	g_hash_table_unref(tally->totals);
	g_array_unref(tally->overlaps);
}

static void tally_add(struct tally *tally, uint32_t thread, struct total more)
{
	struct total *total = g_hash_table_lookup(tally->totals, GUINT_TO_POINTER(thread));
	if (!total) {
		total = g_new0(struct total, 1);
		g_hash_table_insert(tally->totals, GUINT_TO_POINTER(thread), total);
	}
	total->ns += more.ns;
	total->count += more.count;
	tally->count += more.count;
}

struct antagonists *antagonists_new(struct sched_range range)
{
	struct antagonists *antagonists = g_new0(struct antagonists, 1);
	antagonists->range = range;
	antagonists->waits = g_array_new(false, false, sizeof(struct overlap));
	tally_init(&antagonists->held);
	tally_init(&antagonists->certain);
	return antagonists;
}

void antagonists_free(struct antagonists *antagonists)
{
	if (!antagonists)
		return;
	g_array_unref(antagonists->waits);
	tally_clear(&antagonists->held);
	tally_clear(&antagonists->certain);
	g_free(antagonists);
}

static void accept_held(struct antagonists *antagonists)
{
	struct tally *held = &antagonists->held, *certain = &antagonists->certain;
	GHashTableIter iterator;
	void *thread, *total;
	g_hash_table_iter_init(&iterator, held->totals);
	while (g_hash_table_iter_next(&iterator, &thread, &total))
		tally_add(certain, GPOINTER_TO_UINT(thread), *(struct total *)total);
	g_array_append_vals(certain->overlaps, held->overlaps->data,
			    MIN(held->overlaps->len, MOST_SPANS - certain->overlaps->len));
}

void antagonists_victim_span(struct antagonists *antagonists, const struct state_span *span)
{
	if (span->state == STATE_RUNNABLE) {
		accept_held(antagonists);
		struct overlap wait = { span->from_ns, span->to_ns, NO_THREAD, span->cpu };
		if (span->cpu != NO_CPU)
			g_array_append_val(antagonists->waits, wait);
	}
	g_hash_table_remove_all(antagonists->held.totals);
	g_array_set_size(antagonists->held.overlaps, 0);
	antagonists->held.count = 0;
}

static void add_overlap(const struct antagonists *antagonists, const struct cpu_span *turn,
			uint64_t from_ns, uint64_t to_ns, struct tally *tally)
{
	struct overlap overlap = {
		.from_ns = MAX(MAX(from_ns, turn->from_ns), antagonists->range.from_ns),
		.to_ns = MIN(MIN(to_ns, turn->to_ns), antagonists->range.to_ns),
		.thread = turn->thread,
		.cpu = turn->cpu,
	};
	if (turn->use != CPU_BUSY || overlap.from_ns >= overlap.to_ns)
		return;
	tally_add(tally, turn->thread, (struct total){ overlap.to_ns - overlap.from_ns, 1 });
	if (tally->overlaps->len < MOST_SPANS)
		g_array_append_val(tally->overlaps, overlap);
}

void antagonists_cpu_span(struct antagonists *antagonists, const struct cpu_span *span,
			  const struct state_span *victim)
{
	size_t kept = 0;
	for (size_t i = 0; i < antagonists->waits->len; i++) {
		struct overlap wait = g_array_index(antagonists->waits, struct overlap, i);
		if (wait.cpu == span->cpu)
			add_overlap(antagonists, span, wait.from_ns, wait.to_ns,
				    &antagonists->certain);
		if (wait.cpu != span->cpu || wait.to_ns > span->to_ns)
			g_array_index(antagonists->waits, struct overlap, kept++) = wait;
	}
	antagonists->waits->len = kept;
	if (victim->state == STATE_RUNNABLE && victim->cpu == span->cpu)
		add_overlap(antagonists, span, victim->from_ns, UINT64_MAX, &antagonists->held);
}

static int earlier_first(const void *left, const void *right)
{
	const struct overlap *a = left, *b = right;
	return (a->from_ns > b->from_ns) - (a->from_ns < b->from_ns);
}

void antagonists_describe(struct antagonists *antagonists, const struct trace *trace,
			  json_t *object)
{
	const struct tally *tally = &antagonists->certain;
	json_t *threads = json_array();
	for (uint32_t thread = 0; thread < trace_thread_count(trace); thread++) {
		const struct total *total =
			g_hash_table_lookup(tally->totals, GUINT_TO_POINTER(thread));
		if (!total)
			continue;
		json_t *row = sched_row_of_thread(trace, thread);
		field_set_count(row, "ns", total->ns);
		field_set_count(row, "count", total->count);
		json_array_append_new(threads, row);
	}
	rows_sort(threads, "ns");
	json_object_set_new(object, "threads", threads);

	json_t *spans = json_array();
	g_array_sort(tally->overlaps, earlier_first);
	for (size_t i = 0; i < tally->overlaps->len; i++) {
		struct overlap overlap = g_array_index(tally->overlaps, struct overlap, i);
		json_t *row = sched_row_of_thread(trace, overlap.thread);
		field_set_count(row, "cpu", overlap.cpu);
		field_set_count(row, "from_ns", overlap.from_ns);
		field_set_count(row, "to_ns", overlap.to_ns);
		json_array_append_new(spans, row);
	}
	json_object_set_new(object, "spans", spans);
	field_set_count(object, "spans_left_out", tally->count - tally->overlaps->len);
}
