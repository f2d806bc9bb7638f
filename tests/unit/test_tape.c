// Slots that reach the FXT writer by its tape read back as those that come as events do.
#include "support.h"

#include <glib/gstdio.h>
#include <unistd.h>

#include "calls/replay/nesting.h"
#include "formats/input.h"
#include "formats/output.h"

enum {
	TOP = 0x70000000,
	FUNCTIONS = 300,
	SLOTS = 200000,
	PIECE = 5000,
	THREADS = 2,
	MOST_DEPTH = 2000,
};

// With times that stand still or go back, skipped exits, large frames and nonsense.
static struct ring_slot *random_slots(void)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(3);
	struct ring_slot *slots = g_new(struct ring_slot, SLOTS),
			 open[MOST_DEPTH] = { { .stack = TOP } };
	uint64_t ticks = 100;
	for (size_t i = 0, depth = 0; i < SLOTS; i++) {
		int odd = g_rand_int_range(random, 0, 500);
		ticks += g_rand_int_range(random, 0, 30);
		depth -= odd == 0 && depth;
		if (odd == 1) {
			slots[i] = (struct ring_slot){ .stack = open[depth].stack,
						       g_rand_int(random) % 40 };
		} else if (depth + 1 == MOST_DEPTH || (depth && g_rand_boolean(random))) {
			slots[i] = open[depth--];
			slots[i].site |= SITE_EXIT;
		} else {
			uint32_t stack = open[depth].stack - (odd == 2 ? 20000 : 48);
			uint32_t id = FIRST_FUNCTION_ID + g_rand_int_range(random, 0, FUNCTIONS);
			slots[i] = open[++depth] = (struct ring_slot){ 0, stack, id << 1 };
		}
		slots[i].ticks = odd == 3 ? ticks - 50 : ticks;
	}
	return slots;
}

struct counting_sink {
	struct sink sink;
	struct sink *next;
	size_t count;
};

static bool count_events(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct counting_sink *counting = (struct counting_sink *)sink;
	counting->count += count;
	return counting->next->consume(counting->next, events, count, error);
}

// Returns how many events came as events.
static size_t write_slots(const char *path, const struct ring_slot *slots, bool by_tape)
{
	g_autoptr(trace_t) trace = trace_new();
	uint32_t functions[FIRST_FUNCTION_ID + FUNCTIONS];
	for (size_t id = 0; id < G_N_ELEMENTS(functions); id++) {
		g_autofree char *name = g_strdup_printf("f%zu", id);
		functions[id] =
			id < FIRST_FUNCTION_ID ?
				UNKNOWN_FUNCTION :
				trace_add_function(trace, &(struct trace_function){ .name = name });
	}
	g_autoptr(output_t) output = output_open(path, "fxt", NULL);
	struct counting_sink counting = { { count_events }, output_start(output, trace), 0 };
	g_autoptr(emitter_t) out = emitter_new(trace, &counting.sink);
	out->deck = by_tape ? output_deck(output) : NULL;
	struct nesting_context context = { out,
					   functions,
					   G_N_ELEMENTS(functions),
					   { .ns_per_tick = UINT64_C(1) << 40 },
					   .latest_ns = NS_PER_S };
	struct nesting *nestings[THREADS];
	for (int i = 0; i < THREADS; i++) {
		nestings[i] = nesting_new(trace_add_thread(trace, 1, 1 + i, "thread"));
		nesting_open(nestings[i], &context,
			     &(struct journal_lane){ .stack_top = TOP, .stack_bytes = 1 << 23 },
			     &(struct journal_start){ 0 }, NULL, 0);
	}
	for (size_t at = 0; at < SLOTS; at += PIECE)
		for (int i = 0; i < THREADS; i++)
			nesting_feed(nestings[i], &context, slots + at, PIECE);
	for (int i = 0; i < THREADS; i++) {
		nesting_close(nestings[i], &context, 0);
		nesting_free(nestings[i]);
	}
	assert_true(emitter_flush(out, NULL) && output_finish(output, NULL));
	return counting.count;
}

// A line for each event, thread by thread.
static char *read_back(const char *path)
{
	g_autoptr(collector_t) collector = collector_new();
	g_autoptr(input_t) input = input_open(path, NULL, NULL);
	assert_true(input_read(input, collector->trace, &collector->sink, NULL));
	g_remove(path);
	GString *text = g_string_new(NULL);
	for (uint32_t thread = 0; thread < THREADS; thread++) {
		for (size_t i = 0; i < collector->events->len; i++) {
			const struct event *event =
				&g_array_index(collector->events, struct event, i);
			if (event->thread == thread)
				g_string_append_printf(
					text, "%lu %d %d %s\n", event->time_ns, event->kind,
					event->flags,
					trace_function(collector->trace, event->id)->name);
		}
	}
	return g_string_free(text, false);
}

static void a_tape_changes_nothing(void **state)
{
	g_autofree struct ring_slot *slots = random_slots();
	g_autofree char *folder = g_dir_make_tmp("rearview-XXXXXX", NULL);
	g_autofree char *path = g_build_filename(folder, "trace.fxt", NULL);
	size_t all = write_slots(path, slots, false);
	g_autofree char *expected = read_back(path);
	size_t left = write_slots(path, slots, true);
	g_autofree char *found = read_back(path);
	g_rmdir(folder);
	assert_in_range(left, 1, all / 2);
	assert_true(strlen(expected) > all && g_str_equal(found, expected));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_tape_changes_nothing) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
