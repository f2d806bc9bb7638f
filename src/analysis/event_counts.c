#include "analysis/event_counts.h"

#include "trace/gap.h"

// The labels after these are the names of instants.
enum label {
	UNCOUNTED,
	SWITCH,
	WAKEUP,
	FIRST_WAKEUP,
	MIGRATION,
	FIRST_INSTANT,
};

void event_counts_init(struct event_counts *counts, struct sched_range range, bool by_thread)
{
	*counts = (struct event_counts){
		.range = range,
		.totals = g_array_new(false, true, sizeof(uint64_t)),
		.by_thread = by_thread ? g_hash_table_new(NULL, NULL) : NULL,
	};
	g_array_set_size(counts->totals, FIRST_INSTANT);
}

void event_counts_clear(struct event_counts *counts)
{
	g_clear_pointer(&counts->totals, g_array_unref);
	g_clear_pointer(&counts->by_thread, g_hash_table_unref);
}

static uint32_t label_of(const struct event *event)
{
	// An inferred switch or wakeup is none, and an estimated wakeup is a sched_waking, which is
	// an instant too.
	if (event->kind == EVENT_SWITCH && !(event->flags & EVENT_INFERRED))
		return SWITCH;
	if (event->kind == EVENT_WAKEUP && !(event->flags & (EVENT_ESTIMATED | EVENT_INFERRED)))
		return event->flags & EVENT_NEW_THREAD ? FIRST_WAKEUP : WAKEUP;
	if (event->kind == EVENT_MIGRATION)
		return MIGRATION;
	return event->kind == EVENT_INSTANT ? FIRST_INSTANT + event->id : UNCOUNTED;
}

static void add_event(struct event_counts *counts, const struct event *event)
{
	counts->has_states |= event->kind == EVENT_SWITCH || event->kind == EVENT_WAKEUP;
	counts->has_switches |= event->kind == EVENT_SWITCH;
	counts->has_wakeups |= event->kind == EVENT_WAKEUP && !(event->flags & EVENT_NEW_THREAD);
	counts->partial |= event->kind == EVENT_SWITCH && (event->flags & EVENT_PARTIAL);
	if (event->kind == EVENT_GAP && event->id == GAP_LOST_SCHED && !gap_is_lead_in(event) &&
	    event->time_ns <= counts->range.to_ns &&
	    event->time_ns + event->duration_ns >= counts->range.from_ns) {
		counts->lost_events += event->lost;
		counts->losses++;
	}
	uint32_t label = label_of(event);
	if (label == UNCOUNTED || !sched_range_has(counts->range, event->time_ns))
		return;
	if (counts->by_thread) {
		// The label is mixed into the low half, which is all that GLib hashes.
		void *key = GSIZE_TO_POINTER((uint64_t)label << 32 | (event->thread ^ label << 20));
		size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(counts->by_thread, key));
		g_hash_table_insert(counts->by_thread, key, GSIZE_TO_POINTER(count + 1));
		return;
	}
	if (label >= counts->totals->len)
		g_array_set_size(counts->totals, label + 1);
	g_array_index(counts->totals, uint64_t, label)++;
}

_Static_assert(EVENT_WAKEUP == EVENT_SWITCH + 1, "add_plain() subtracts them");

// Counts a batch of plain switches and wakeups within the range. False for any other.
static bool add_plain(struct event_counts *counts, const struct event *events, size_t count)
{
	if (events->kind != EVENT_SWITCH && events->kind != EVENT_WAKEUP)
		return false;
	uint64_t wakeups = 0, last_ns = events[count - 1].time_ns;
	unsigned all = 0;
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++) {
		unsigned is_wakeup = (events[i].kind | events[i].flags << 8) - EVENT_SWITCH;
		all |= is_wakeup;
		wakeups += is_wakeup;
	}
	if (all > 1 || counts->by_thread || events->time_ns < counts->range.from_ns ||
	    last_ns > counts->range.to_ns)
		return false;
	counts->has_states = true;
	counts->has_switches |= wakeups < count;
	counts->has_wakeups |= wakeups > 0;
	counts->last_ns = MAX(counts->last_ns, last_ns);
	g_array_index(counts->totals, uint64_t, SWITCH) += count - wakeups;
	g_array_index(counts->totals, uint64_t, WAKEUP) += wakeups;
	return true;
}

bool event_counts_add(struct event_counts *counts, const struct event *events, size_t count)
{
	// Most batches are calls alone, or plain switches and wakeups alone.
	if (count && add_plain(counts, events, count))
		return true;
	uint64_t last_ns = counts->last_ns;
	unsigned kinds = 0;
	for (const struct event *event = events; event < events + count; event++) {
		last_ns = MAX(last_ns, event->time_ns);
		kinds |= 1u << event->kind;
	}
	counts->last_ns = last_ns;
	if (kinds < 1 << EVENT_SWITCH)
		return false;
	for (const struct event *event = events; event < events + count; event++)
		add_event(counts, event);
	return true;
}

static void add_total(json_t *object, const struct trace *trace, uint32_t label, uint64_t count)
{
	static const char *const names[FIRST_INSTANT] = { "", "sched_switch", "sched_wakeup",
							  "sched_wakeup_new",
							  "sched_migrate_task" };
	g_autofree char *name = text_valid(
		label < FIRST_INSTANT ? names[label] : trace_name(trace, label - FIRST_INSTANT));
	if (count)
		field_set_count(object, name, field_count(object, name) + count);
}

json_t *event_counts_describe(const struct event_counts *counts, const struct trace *trace,
			      const bool *chosen)
{
	json_t *object = json_object();
	for (uint32_t label = 0; label < counts->totals->len; label++)
		add_total(object, trace, label, g_array_index(counts->totals, uint64_t, label));
	if (!counts->by_thread)
		return object;
	GHashTableIter iterator;
	void *key, *count;
	g_hash_table_iter_init(&iterator, counts->by_thread);
	while (g_hash_table_iter_next(&iterator, &key, &count)) {
		uint32_t label = GPOINTER_TO_SIZE(key) >> 32;
		uint32_t thread = GPOINTER_TO_UINT(key) ^ label << 20;
		if (thread != NO_THREAD && chosen[thread])
			add_total(object, trace, label, GPOINTER_TO_SIZE(count));
	}
	return object;
}
