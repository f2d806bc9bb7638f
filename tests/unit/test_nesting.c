#include "support.h"

#include "calls/first_frames.h"
#include "calls/replay/nesting.h"

// Functions are the letters a to z. Stacks are given as depths.
enum {
	TOP = 0x70000000,
	FAR = 0x20000000
};

#define ID(letter) (FIRST_FUNCTION_ID + (letter) - 'a')
#define CALL(letter, depth)                       \
	{                                         \
		0, TOP - (depth), ID(letter) << 1 \
	}
#define RETURN(letter, depth)                                 \
	{                                                     \
		0, TOP - (depth), ID(letter) << 1 | SITE_EXIT \
	}
#define SIGNAL                    \
	{                         \
		0, 0, SITE_SIGNAL \
	}

static const struct journal_lane lane = { .stack_top = TOP, .stack_bytes = 1 << 23 };

// `a(` begins and `)` ends; `?` marks inferred, `~` continued and `!` unfinished.
static char *picture(const GArray *events)
{
	GString *text = g_string_new(NULL);
	for (size_t i = 0; i < events->len; i++) {
		const struct event *event = &g_array_index(events, struct event, i);
		if (event->kind == EVENT_BEGIN)
			g_string_append_c(text, (char)event->id);
		g_string_append_printf(text, "%s%s%s%c", event->flags & EVENT_INFERRED ? "?" : "",
				       event->flags & EVENT_CONTINUED ? "~" : "",
				       event->flags & EVENT_UNFINISHED ? "!" : "",
				       event->kind == EVENT_BEGIN ? '(' : ')');
	}
	return g_string_free(text, false);
}

static struct nesting_context context_for(struct collector *collector)
{
	static uint32_t functions[ID('z') + 1];
	for (uint32_t id = 0; id < G_N_ELEMENTS(functions); id++)
		functions[id] = id < ID('a') ? UNKNOWN_FUNCTION : 'a' + id - ID('a');
	return (struct nesting_context){ collector->emitter,
					 functions,
					 G_N_ELEMENTS(functions),
					 { .ns_per_tick = UINT64_C(1) << 40 },
					 .latest_ns = NS_PER_S };
}

static struct nesting_context replay(struct collector *collector, const struct ring_slot *slots,
				     size_t count, const GArray *seen)
{
	struct nesting_context context = context_for(collector);
	g_autoptr(GArray) first = first_frames_find(&lane, slots, count, seen, count);
	struct nesting *nesting = nesting_new(0);
	nesting_open(nesting, &context, &lane, &(struct journal_start){ 0 },
		     (struct journal_frame *)first->data, first->len);
	nesting_feed(nesting, &context, slots, count);
	nesting_close(nesting, &context, 0);
	nesting_free(nesting);
	emitter_flush(collector->emitter, NULL);
	return context;
}

static void check(const struct ring_slot *slots, size_t count, const GArray *seen,
		  const char *expected)
{
	g_autoptr(collector_t) collector = collector_new();
	replay(collector, slots, count, seen);
	g_autofree char *found = picture(collector->events);
	assert_string_equal(found, expected);
}

#define assert_nests(expected, ...)                                  \
	do {                                                         \
		const struct ring_slot slots_[] = { __VA_ARGS__ };   \
		check(slots_, G_N_ELEMENTS(slots_), NULL, expected); \
	} while (0)

// Drops `b` after the first `before` slots.
static void check_drop(const struct ring_slot *slots, size_t count, size_t before,
		       const char *expected)
{
	g_autoptr(collector_t) collector = collector_new();
	struct nesting_context context = context_for(collector);
	struct nesting *nesting = nesting_new(0);
	nesting_open(nesting, &context, &lane, &(struct journal_start){ 0 }, NULL, 0);
	nesting_feed(nesting, &context, slots, before);
	nesting_drop(nesting, &context, (struct journal_drop[]){ { 0, ID('b') }, { 0, ID('z') } },
		     2);
	nesting_feed(nesting, &context, slots + before, count - before);
	nesting_close(nesting, &context, 0);
	nesting_free(nesting);
	emitter_flush(collector->emitter, NULL);
	g_autofree char *found = picture(collector->events);
	assert_string_equal(found, expected);
}

static void a_dropped_function_holds_no_later_calls(void **state)
{
	const struct ring_slot slots[] = { CALL('a', 8),  CALL('b', 24),   CALL('c', 40),
					   CALL('e', 56), RETURN('e', 56), RETURN('c', 40),
					   CALL('d', 80), RETURN('d', 80), RETURN('a', 8) };
	check_drop(slots, G_N_ELEMENTS(slots), 2, "a(b(?)c(e())d())");
	for (size_t before = 3; before <= 6; before++)
		check_drop(slots, G_N_ELEMENTS(slots), before, "a(b(c(e())?)d())");
}

static void a_tail_call_is_a_sibling(void **state)
{
	assert_nests("a(b()c())", CALL('a', 8), CALL('b', 24), RETURN('b', 24), CALL('c', 24),
		     RETURN('c', 24), RETURN('a', 8));
}

static void a_jump_closes_the_frames_it_skips(void **state)
{
	assert_nests("a(b(c(?)?)d())", CALL('a', 8), CALL('b', 24), CALL('c', 40), CALL('d', 24),
		     RETURN('d', 24), RETURN('a', 8));
	assert_nests("a(b(?))", CALL('a', 8), CALL('b', 24), RETURN('a', 8));
}

static void a_large_frame_is_no_other_stack(void **state)
{
	assert_nests("a(b(d(?)?)c(!)!)", CALL('a', 8), CALL('b', 24), CALL('d', 1 << 20),
		     CALL('c', 24));
}

static void an_exit_with_no_entry_is_passed_over(void **state)
{
	assert_nests("a()", CALL('a', 8), RETURN('b', 24), RETURN('a', 8));
}

static void coroutines_are_set_aside_and_taken_up(void **state)
{
	assert_nests("a(b(c(~)~)d()b~(c~()e()))", CALL('a', 8), CALL('b', FAR), CALL('c', FAR + 16),
		     CALL('d', 24), RETURN('d', 24), RETURN('c', FAR + 16), CALL('e', FAR + 16),
		     RETURN('e', FAR + 16), RETURN('b', FAR), RETURN('a', 8));
}

static void neighbouring_coroutines_stay_apart(void **state)
{
	enum {
		NEXT = FAR + 65536
	};
	assert_nests("a(b(~)d()c(~)d()b~(e()~)c~(e(!)!)!)", CALL('a', 8), CALL('b', FAR),
		     CALL('d', 24), RETURN('d', 24), CALL('c', NEXT), CALL('d', 24),
		     RETURN('d', 24), CALL('e', FAR + 16), RETURN('e', FAR + 16),
		     CALL('e', NEXT + 16));
}

static void a_reused_stack_forgets_its_coroutine(void **state)
{
	assert_nests("a(b(~)d()c(!)!)", CALL('a', 8), CALL('b', FAR), CALL('d', 24),
		     RETURN('d', 24), CALL('c', FAR));
}

static void stacks_in_local_arrays_close_nothing(void **state)
{
	assert_nests("a(b(h()))", CALL('a', 8), CALL('b', 70000), SIGNAL, CALL('h', 4000),
		     RETURN('h', 4000), RETURN('b', 70000), RETURN('a', 8));
	assert_nests("a(b(c()))", CALL('a', 8), CALL('b', 70000), CALL('c', 100), RETURN('c', 100),
		     RETURN('b', 70000), RETURN('a', 8));
}

static void a_handler_left_by_a_jump_is_over(void **state)
{
	assert_nests("a(h(?)b(!)!)", CALL('a', 8), SIGNAL, CALL('h', FAR), CALL('b', 24));
}

static void calls_from_before_the_ring_are_found(void **state)
{
	const struct ring_slot slots[] = { CALL('d', 56), RETURN('d', 56), RETURN('c', 40),
					   CALL('e', 40) };
	const struct journal_frame stack[] = { { ID('a'), TOP - 8 },
					       { ID('b'), TOP - 24 },
					       { ID('e'), TOP - 40 } };
	g_autoptr(GArray) seen = g_array_new(false, false, sizeof(*stack));
	g_array_append_vals(seen, stack, G_N_ELEMENTS(stack));
	check(slots, G_N_ELEMENTS(slots), seen, "a?(b?(c?(d())e(!)!)!)");
}

static void nonsense_is_counted_and_time_never_goes_back(void **state)
{
	const struct ring_slot slots[] = { { 50, TOP - 8, ID('a') << 1 },
					   { 60, 0, 0 },
					   { 60, 0, UINT32_MAX },
					   { 40, TOP - 8, ID('a') << 1 | SITE_EXIT } };
	g_autoptr(collector_t) collector = collector_new();
	assert_int_equal(replay(collector, slots, G_N_ELEMENTS(slots), NULL).bad_slots, 2);
	assert_int_equal(collector->events->len, 2);
	assert_int_equal(g_array_index(collector->events, struct event, 1).time_ns, 50);
}

static void random_call_trees_come_back_exactly(void **state)
{
	enum {
		SLOTS = 20000
	};
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autofree struct ring_slot *slots = g_new(struct ring_slot, SLOTS);
	g_autofree struct ring_slot *open = g_new(struct ring_slot, SLOTS);
	size_t depth = 0, calls = 0;
	for (size_t i = 0; i < SLOTS; i++) {
		if (depth && (g_rand_boolean(random) || depth == SLOTS - i)) {
			slots[i] = open[--depth];
			slots[i].site |= SITE_EXIT;
		} else {
			uint32_t frame = g_rand_int_range(random, 0, 50) ? 16 : 20000;
			slots[i] =
				(struct ring_slot){ 0,
						    (depth ? open[depth - 1].stack : TOP) - frame,
						    ID(g_rand_int_range(random, 'a', 'r')) << 1 };
			open[depth++] = slots[i];
			calls++;
		}
		slots[i].ticks = i;
	}
	g_autoptr(collector_t) collector = collector_new();
	assert_int_equal(replay(collector, slots, SLOTS, NULL).calls, calls);
	assert_int_equal(collector->events->len, SLOTS);
	for (size_t i = 0; i < SLOTS; i++) {
		const struct event *event = &g_array_index(collector->events, struct event, i);
		assert_int_equal(ID(event->id) << 1 | (event->kind == EVENT_END), slots[i].site);
		assert_int_equal(event->time_ns, i);
		assert_int_equal(event->flags, 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_tail_call_is_a_sibling),
		cmocka_unit_test(a_jump_closes_the_frames_it_skips),
		cmocka_unit_test(a_dropped_function_holds_no_later_calls),
		cmocka_unit_test(a_large_frame_is_no_other_stack),
		cmocka_unit_test(an_exit_with_no_entry_is_passed_over),
		cmocka_unit_test(coroutines_are_set_aside_and_taken_up),
		cmocka_unit_test(neighbouring_coroutines_stay_apart),
		cmocka_unit_test(a_reused_stack_forgets_its_coroutine),
		cmocka_unit_test(stacks_in_local_arrays_close_nothing),
		cmocka_unit_test(a_handler_left_by_a_jump_is_over),
		cmocka_unit_test(calls_from_before_the_ring_are_found),
		cmocka_unit_test(nonsense_is_counted_and_time_never_goes_back),
		cmocka_unit_test(random_call_trees_come_back_exactly),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
