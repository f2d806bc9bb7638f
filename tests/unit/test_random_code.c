// Random functions compute the same patched and unpatched, and record what really happened. The
// processor is the oracle: the unpatched code is single-stepped to learn its calls and exits.
//
// REARVIEW_SEEDS=FIRST,COUNT runs other seeds.
#include "support.h"

#include <dlfcn.h>

#include "calls/plan_data.h"
#include "random_code.h"
#include "specimen.h"

enum {
	FUNCTIONS = 1500,
	STATE_WORDS = 8,
	FUEL = 3,
	NOWHERE = -1,
};

struct result {
	uint64_t registers[16];
	uint64_t state[STATE_WORDS];
};

struct expectation {
	size_t function;
	struct result result;
	GArray *slots;
	size_t steps;
};

struct trial {
	uint32_t seed;
	GRand *random;
	struct specimen *specimen;
	uint64_t *state;
	int *owners; // By name alone.
	GArray *expectations;
	const bool *dropped;

	// While stepping.
	struct expectation *current;
	uint64_t last_pc, last_sp;
	size_t steps, chosen_step;
	size_t outcomes[IMAGE_FAILED + 1];
};

static struct result run(struct trial *trial, size_t function, stepper *step)
{
	struct result result;
	for (size_t i = 0; i < 16; i++) {
		uint64_t mixed = (function * 16 + i + 1) * UINT64_C(0x9e3779b97f4a7c15);
		result.registers[i] = mixed >> (mixed >> 62) * 20;
	}
	memset(trial->state, 0, sizeof(result.state));
	trial->state[0] = FUEL;
	trial->specimen->ring->position = trial->specimen->ring->watch_position = 0;
	trial->last_pc = trial->steps = 0;
	specimen_call(specimen_function(trial->specimen, function), result.registers, step, trial);
	memcpy(result.state, trial->state, sizeof(result.state));
	return result;
}

static int owner_at(const struct trial *trial, uint64_t pc)
{
	const struct specimen *specimen = trial->specimen;
	const struct module_function *function =
		module_function_at(specimen->module, pc - specimen->bias);
	return function ? trial->owners[function - specimen->functions] : NOWHERE;
}

static void expect(struct trial *trial, int function, uint64_t sp, uint32_t exit)
{
	enum plan_state state = plan_function(trial->specimen->plan, function).state;
	struct ring_slot slot = { .stack = sp, .site = (SPECIMEN_FIRST_ID + function) << 1 | exit };
	if (state == PLAN_TRACED || (state == PLAN_ENTRY_ONLY && !exit))
		g_array_append_val(trial->current->slots, slot);
}

static void observe(ucontext_t *context, void *data)
{
	struct trial *trial = data;
	uint64_t pc = context->uc_mcontext.gregs[REG_RIP], sp = context->uc_mcontext.gregs[REG_RSP];
	int from = trial->last_pc ? owner_at(trial, trial->last_pc) : NOWHERE;
	int to = owner_at(trial, pc);
	if (from != to) {
		if (from != NOWHERE && sp >= trial->last_sp)
			expect(trial, from, trial->last_sp, SITE_EXIT);
		if (to != NOWHERE && (from == NOWHERE || sp <= trial->last_sp))
			expect(trial, to, sp, 0);
	}
	trial->last_pc = pc;
	trial->last_sp = sp;
	trial->current->steps++;
}

static void learn(struct trial *trial)
{
	struct specimen *specimen = trial->specimen;
	for (size_t i = 0; i < specimen->count; i++) {
		char name[32];
		g_strlcpy(name, specimen->functions[i].symbol, sizeof(name));
		name[strcspn(name, ".")] = '\0';
		trial->owners[i] = specimen_index(specimen, name);
		assert_int_equal(plan_function(specimen->plan, i).owner, trial->owners[i]);
	}
	for (size_t i = 0; i < specimen->count; i++) {
		struct expectation expectation = { .function = i };
		if (trial->owners[i] != (int)i)
			continue;
		expectation.slots = g_array_new(false, false, sizeof(struct ring_slot));
		trial->current = &expectation;
		expectation.result = run(trial, i, observe);
		g_array_append_val(trial->expectations, expectation);
	}
}

static void check_result(struct trial *trial, const struct expectation *expectation, stepper *step)
{
	struct result result = run(trial, expectation->function, step);
	if (memcmp(&result, &expectation->result, sizeof(result)) != 0)
		fail_msg("seed %u: %s computes something else", trial->seed,
			 trial->specimen->functions[expectation->function].symbol);
}

static void check_slots(const struct trial *trial, const struct expectation *expectation,
			const void *slots, size_t count, size_t stride)
{
	size_t seen = 0;
	uint64_t ticks = 1;
	for (size_t i = 0; i < expectation->slots->len; i++) {
		const struct ring_slot *wanted =
			&g_array_index(expectation->slots, struct ring_slot, i);
		size_t function = wanted->site / 2 - SPECIMEN_FIRST_ID;
		if (trial->dropped && trial->dropped[function])
			continue;
		const struct ring_slot *slot =
			(const void *)((const char *)slots + stride * seen++);
		if (seen > count || slot->site != wanted->site || slot->stack != wanted->stack ||
		    slot->ticks < ticks)
			fail_msg("seed %u: under %s, the %s of %s is missing or wrong", trial->seed,
				 trial->specimen->functions[expectation->function].symbol,
				 wanted->site & SITE_EXIT ? "exit" : "entry",
				 trial->specimen->functions[function].symbol);
		ticks = slot->ticks;
	}
	assert_int_equal(seen, count);
}

// Checks each `stride`th function.
static void check_all(struct trial *trial, stepper *step, size_t stride, bool watched)
{
	for (size_t i = 0; i < trial->expectations->len; i += stride) {
		const struct expectation *expectation =
			&g_array_index(trial->expectations, struct expectation, i);
		check_result(trial, expectation, step);
		size_t count;
		const void *slots = specimen_slots(trial->specimen, &count);
		check_slots(trial, expectation, slots, count, sizeof(struct ring_slot));
		slots = specimen_watch_slots(trial->specimen, &count);
		if (watched)
			check_slots(trial, expectation, slots, count, sizeof(struct watch_slot));
	}
}

static void leave_at_times(ucontext_t *context, void *data)
{
	struct trial *trial = data;
	if (g_rand_int_range(trial->random, 0, 12))
		return;
	enum image_outcome outcome = specimen_leave(trial->specimen, context, trial->dropped);
	trial->outcomes[outcome]++;
	struct image_place place;
	bool inside =
		image_locate(trial->specimen->image, context->uc_mcontext.gregs[REG_RIP], &place);
	assert_int_equal(inside, outcome == IMAGE_STUCK);
	assert_true(!inside || place.exact);
}

// As at release: the thread leaves, or is put at the original address, and the text comes back.
static void release_midway(ucontext_t *context, void *data)
{
	struct trial *trial = data;
	if (trial->steps++ != trial->chosen_step)
		return;
	greg_t *pc = &context->uc_mcontext.gregs[REG_RIP];
	struct image_place place;
	if (specimen_leave(trial->specimen, context, NULL) == IMAGE_STUCK &&
	    image_locate(trial->specimen->image, *pc, &place))
		*pc = place.original;
	specimen_restore(trial->specimen);
}

static void attach_midway(ucontext_t *context, void *data)
{
	struct trial *trial = data;
	if (trial->steps++ != trial->chosen_step)
		return;
	greg_t *pc = &context->uc_mcontext.gregs[REG_RIP];
	*pc = image_enter(trial->specimen->image, *pc);
	specimen_edit(trial->specimen, image_edits(trial->specimen->image), 0);
}

static void check_midway(struct trial *trial)
{
	for (size_t i = 0; i < trial->expectations->len; i += 7) {
		const struct expectation *expectation =
			&g_array_index(trial->expectations, struct expectation, i);
		specimen_restore(trial->specimen);
		trial->chosen_step = g_rand_int_range(trial->random, 0, expectation->steps);
		check_result(trial, expectation, attach_midway);
		trial->chosen_step =
			g_rand_int_range(trial->random, 0, 2 * expectation->steps + 20);
		check_result(trial, expectation, release_midway);
	}
}

static void check_results(struct trial *trial)
{
	for (size_t i = 0; i < trial->expectations->len; i++)
		check_result(trial, &g_array_index(trial->expectations, struct expectation, i),
			     NULL);
}

static void check_pages_alone(struct trial *trial)
{
	for (int round = 0; round < 4; round++) {
		specimen_restore(trial->specimen);
		uint32_t pages = round < 2 ? 0x55555555U << round : g_rand_int(trial->random);
		specimen_edit(trial->specimen, image_edits(trial->specimen->image), pages);
		check_results(trial);
	}
}

static void check_dropping(struct trial *trial)
{
	struct specimen *specimen = trial->specimen;
	specimen_patch(specimen, (struct image_options){ 0 });
	g_autofree bool *dropped = g_new0(bool, specimen->count);
	trial->dropped = dropped;
	for (int left = 3; left > 0; left--) {
		for (size_t i = 0; i < specimen->count; i++)
			dropped[i] |= g_rand_int_range(trial->random, 0, left) == 0;
		specimen_edit(specimen, image_drop_edits(specimen->image, dropped), 0);
		check_all(trial, NULL, 1, false);
		check_all(trial, leave_at_times, 23, false);
	}
	const struct text *text = &specimen->plan->text;
	assert_memory_equal((void *)(specimen->bias + text->base), text->bytes, text->size);

	g_autofree uint8_t *selection = g_malloc(specimen->count);
	for (size_t i = 0; i < specimen->count; i++) {
		dropped[i] = g_rand_boolean(trial->random);
		selection[i] = dropped[i] ? 0 : IMAGE_TRACE;
	}
	specimen_patch(specimen, (struct image_options){ .selection = selection });
	check_all(trial, NULL, 1, false);
	trial->dropped = NULL;
}

static void check_watching(struct trial *trial)
{
	struct specimen *specimen = trial->specimen;
	g_autofree uint8_t *selection = g_malloc(specimen->count);
	memset(selection, IMAGE_TRACE | IMAGE_WATCH, specimen->count);
	// With a limit of 0 and no lease, each probe goes into its wait and gives up.
	specimen_patch(specimen,
		       (struct image_options){ .selection = selection, .lossless = true });
	check_all(trial, NULL, 1, true);
	check_all(trial, leave_at_times, 23, true);
	assert_int_equal(specimen->ring->pause_count, 0);
	specimen->ring->minus_pause_ticks = UINT64_MAX; // Any time at all is a pause.
	check_all(trial, NULL, 1, true);
	check_all(trial, leave_at_times, 23, true);
	assert_int_not_equal(specimen->ring->pause_count, 0);
	specimen->ring->minus_pause_ticks = 0;
}

// The test is worth little unless the generator makes the planner use all its means.
static void check_variety(const struct trial *trial)
{
	const struct plan *plan = trial->specimen->plan;
	size_t kinds[WINDOW_BYPASSED + 1] = { 0 }, borrowed = 0, traced = 0;
	for (size_t i = 0; i < plan->windows->len; i++) {
		const struct window *window = &g_array_index(plan->windows, struct window, i);
		kinds[window->kind]++;
		borrowed += window->host != NO_FUNCTION && window->host != window->function;
	}
	for (size_t i = 0; i < plan->function_count; i++)
		traced += plan_function(plan, i).state == PLAN_TRACED;
	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
		assert_true(kinds[i] > 0);
	assert_true(borrowed > 0);
	assert_true(traced > FUNCTIONS * 3 / 4);
	assert_true(trial->outcomes[IMAGE_STUCK] > 0);
	assert_true(trial->outcomes[IMAGE_LEFT] > 5 * trial->outcomes[IMAGE_STUCK]);
	assert_int_equal(trial->outcomes[IMAGE_FAILED], 0);
}

static void try_seed(uint32_t seed)
{
	g_autofree char *assembly = random_code(seed, FUNCTIONS);
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	g_autofree int *owners = g_new(int, specimen->count);
	g_autoptr(GArray) expectations = g_array_new(false, false, sizeof(struct expectation));
	struct trial trial = { .seed = seed,
			       .random = random,
			       .specimen = specimen,
			       .state = dlsym(specimen->handle, "state"),
			       .owners = owners,
			       .expectations = expectations };
	learn(&trial);
	specimen_patch(specimen, (struct image_options){ 0 });
	check_all(&trial, NULL, 1, false);
	check_all(&trial, leave_at_times, 2, false);
	check_midway(&trial);
	check_pages_alone(&trial);
	check_dropping(&trial);
	check_watching(&trial);
	check_variety(&trial);
	for (size_t i = 0; i < expectations->len; i++)
		g_array_unref(g_array_index(expectations, struct expectation, i).slots);
}

static void test_patched_code_behaves_and_records(void **state)
{
	char *rest = NULL;
	const char *seeds = g_getenv("REARVIEW_SEEDS");
	uint32_t first = g_ascii_strtoull(seeds ? seeds : "1,3", &rest, 10);
	uint32_t count = *rest ? g_ascii_strtoull(rest + 1, NULL, 10) : 1;
	for (uint32_t i = 0; i < count; i++)
		try_seed(first + i);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_patched_code_behaves_and_records),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
