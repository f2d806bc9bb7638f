#include "calls/choice.h"

enum {
	WARM_TICKS = 20000
};

struct drop_candidate {
	uint32_t id;
	double load;
	uint64_t last_ticks[2]; // Of an entry, and of an exit.
	double timed_calls, ticks; // Of the calls that were seen whole.
	double longest_piece; // In ticks. A call never seen whole is at least about this long.
};

struct choice {
	uint32_t id_limit;
	uint32_t *places; // For each id, its index in `candidates` plus one.
	GArray *candidates;
};

struct choice *choice_new(uint32_t id_limit)
{
	struct choice *choice = g_new(struct choice, 1);
	*choice = (struct choice){ id_limit, g_new0(uint32_t, id_limit),
				   g_array_new(false, false, sizeof(struct drop_candidate)) };
	return choice;
}

void choice_free(struct choice *choice)
{
	if (!choice)
		return;
	g_free(choice->places);
	g_array_unref(choice->candidates);
	g_free(choice);
}

static struct drop_candidate *candidate_of(struct choice *choice, uint32_t id)
{
	if (!choice->places[id]) {
		struct drop_candidate fresh = { .id = id };
		g_array_append_val(choice->candidates, fresh);
		choice->places[id] = choice->candidates->len;
	}
	return &g_array_index(choice->candidates, struct drop_candidate, choice->places[id] - 1);
}

void choice_count(struct choice *choice, const struct ring_slot *slots, size_t count, double weight)
{
	enum {
		DEEPEST = 256
	};
	const struct ring_slot *open[DEEPEST];
	size_t depth = 0;
	for (const struct ring_slot *slot = slots; slot < slots + count; slot++) {
		uint32_t id = slot->site >> 1;
		if (id < FIRST_FUNCTION_ID || id >= choice->id_limit)
			continue;
		struct drop_candidate *candidate = candidate_of(choice, id);
		uint64_t *last = &candidate->last_ticks[slot->site & SITE_EXIT];
		candidate->load +=
			weight / 2 *
			(slot->ticks - *last < WARM_TICKS ? WARM_CALL_LOAD : COLD_CALL_LOAD);
		*last = slot->ticks;
		candidate->longest_piece = MAX(candidate->longest_piece,
					       (double)(slots[count - 1].ticks - slots[0].ticks));
		while (depth && (int32_t)(open[depth - 1]->stack - slot->stack) < 0)
			depth--;
		if (depth && open[depth - 1]->stack == slot->stack) {
			depth--;
			if (slot->site == (open[depth]->site | SITE_EXIT)) {
				candidate->timed_calls++;
				candidate->ticks += (double)(slot->ticks - open[depth]->ticks);
			}
		}
		if (!(slot->site & SITE_EXIT) && depth < DEEPEST)
			open[depth++] = slot;
	}
}

double choice_load(const struct choice *choice)
{
	double load = 0;
	for (size_t i = 0; i < choice->candidates->len; i++)
		load += g_array_index(choice->candidates, struct drop_candidate, i).load;
	return load;
}

// What dropping it saves, for each tick of one call that is then no longer explained.
static double merit(const struct drop_candidate *candidate)
{
	double ticks = candidate->timed_calls ? candidate->ticks / candidate->timed_calls :
						candidate->longest_piece;
	return candidate->load / (ticks + 1);
}

static int compare_merits(const void *a, const void *b)
{
	return (merit(a) < merit(b)) - (merit(a) > merit(b));
}

GArray *choice_make(struct choice *choice, double allowed,
		    bool (*must_keep)(const void *context, uint32_t id), const void *context,
		    bool *enough)
{
	g_autoptr(GArray) sorted = g_array_copy(choice->candidates);
	g_array_sort(sorted, compare_merits);
	const struct drop_candidate *candidates = (struct drop_candidate *)sorted->data;
	double kept = 0, others = 0;
	for (size_t i = 0; i < sorted->len; i++)
		*(must_keep(context, candidates[i].id) ? &kept : &others) += candidates[i].load;
	*enough = kept <= allowed;
	// Even then a little is left to the others: dropping the rare ones too would gain nothing.
	double room = MAX(allowed - kept, allowed / 10);
	size_t end = 0;
	for (; end < sorted->len && others > room; end++)
		if (!must_keep(context, candidates[end].id))
			others -= candidates[end].load;
	// The last to go may have made room for some that went before it.
	GArray *ids = g_array_new(false, false, sizeof(uint32_t));
	while (end-- > 0) {
		if (must_keep(context, candidates[end].id))
			continue;
		if (others + candidates[end].load <= room)
			others += candidates[end].load;
		else
			g_array_append_val(ids, candidates[end].id);
	}
	return ids;
}
