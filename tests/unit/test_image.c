// Watch slots, points, waits and faults. test_random_code.c covers ordinary tracing.
#include "support.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "specimen.h"

enum {
	RAX = 0,
	RSI = 6,
	RDI = 7,
	POINT_AT = 9,
};

static const char assembly[] =
	".macro fn name; .p2align 4; .type \\name, @function; \\name:; .endm\n"
	".macro end name; .size \\name, . - \\name; .endm\n"
	"fn leaf; mov [rsp - 8], rsi; cmp rdi, 1; mov rax, [rsp - 8]; adc rax, 0; ret; end leaf\n"
	"fn loads; push rbx; mov eax, [rdi]; inc eax; pop rbx; ret; end loads\n"
	"fn stores; inc eax; inc dword ptr [rdi]; inc eax; ret; end stores\n"
	"fn _dl_debug_state; ret; end _dl_debug_state\n"
	"fn last; ret; end last; .p2align 4";

static void *function_named(const struct specimen *specimen, const char *name)
{
	return specimen_function(specimen, specimen_index(specimen, name));
}

static void call_leaf(const struct specimen *specimen)
{
	uint64_t registers[16] = { 0, 1, 2, [RSI] = 40, [RDI] = 0, 8, 9 };
	specimen_call(function_named(specimen, "leaf"), registers, NULL, NULL);
	assert_int_equal(registers[RAX], 41);
}

static void test_watching_alone(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	uint8_t selection[5] = { IMAGE_WATCH };
	specimen_patch(specimen, (struct image_options){ .selection = selection });
	uint64_t before = clock_ticks();
	call_leaf(specimen);
	size_t count;
	const struct watch_slot *slots = specimen_watch_slots(specimen, &count);
	assert_int_equal(count, 2);
	assert_int_equal(specimen->ring->position, 0);
	assert_memory_equal(slots[0].args, ((uint64_t[]){ 0, 40, 2, 1, 8, 9 }),
			    sizeof(slots->args));
	assert_int_equal(slots[1].slot.site, SPECIMEN_FIRST_ID << 1 | SITE_EXIT);
	assert_in_range(slots[0].slot.ticks, before, slots[1].slot.ticks);
}

static void test_slots_around_a_pause_are_copied(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	uint8_t selection[5] = { IMAGE_WATCH };
	specimen_patch(specimen, (struct image_options){ .selection = selection });
	struct ring_header *ring = specimen->ring;
	call_leaf(specimen);
	size_t count;
	struct watch_slot *slots = (struct watch_slot *)specimen_watch_slots(specimen, &count);
	const uint64_t minutes = UINT64_C(1) << 40;
	ring->minus_pause_ticks = -minutes;
	for (size_t i = 0; i <= RING_PAUSES; i++) {
		slots[2 * i + 1].slot.ticks -= minutes;
		call_leaf(specimen);
		assert_int_equal(ring->pause_count, i + 1);
		const struct watch_pause *pause = &ring->pauses[i % RING_PAUSES];
		assert_int_equal(pause->watch_position, (2 * i + 3) * sizeof(*slots));
		assert_memory_equal(pause->slots, &slots[2 * i + 1], sizeof(pause->slots));
	}
}

static void test_point_keeps_flags_and_red_zone(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	struct image_point point = { specimen->functions[0].address + POINT_AT, 77 };
	uint64_t addresses[] = { point.address, point.address + 1, 1 };
	plan_free(specimen->plan);
	specimen->plan = plan_load(specimen->module, &(struct plan_options){ addresses, 3, true });
	for (size_t i = 0; i < 3; i++)
		assert_int_equal(plan_has_point(specimen->plan, addresses[i]), i == 0);
	specimen_patch(specimen, (struct image_options){ .points = &point, .point_count = 1 });
	call_leaf(specimen);
	specimen_edit(specimen, image_drop_edits(specimen->image, (bool[5]){ true }), 0);
	call_leaf(specimen);
	size_t count;
	const struct watch_slot *slots = specimen_watch_slots(specimen, &count);
	assert_int_equal(count, 2);
	assert_int_equal(slots[1].slot.site, 77);
	assert_int_equal(slots[1].args[2], 2);
	assert_int_equal(specimen->ring->position, 2 * sizeof(struct ring_slot));
}

static void test_jump_into_another_function(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(
		".type guest, @function; guest: cmp edi, 1; jb 1f; ret; .size guest, . - guest; .p2align 4;"
		".type host, @function; host: mov eax, 7; 1: adc eax, 100; ret; .size host, . - host; .p2align 4");
	specimen_patch(specimen, (struct image_options){ 0 });
	for (int round = 0; round < 2; round++) {
		uint64_t registers[16] = { 0 };
		specimen_call(function_named(specimen, "guest"), registers, NULL, NULL);
		assert_int_equal(registers[RAX], 101);
		specimen_edit(specimen, image_drop_edits(specimen->image, (bool[]){ false, true }),
			      0);
	}
	size_t count;
	const struct ring_slot *slots = specimen_slots(specimen, &count);
	assert_int_equal(count, 6);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(slots[i].site, 2 * SPECIMEN_FIRST_ID + i % 4);
		assert_int_equal(slots[i].stack, slots[0].stack);
	}
}

static void test_ring_wraps(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	specimen_patch(specimen, (struct image_options){ 0 });
	specimen->ring->mask = 2 * sizeof(struct ring_slot) - 1;
	call_leaf(specimen);
	call_leaf(specimen);
	size_t count;
	assert_int_equal(specimen_slots(specimen, &count)[2].ticks, 0);
	assert_int_equal(count, 4);
}

struct keeper {
	struct specimen *specimen;
	pid_t tid;
	void (*act)(struct keeper *keeper);
	uint64_t position; // While the thread waited.
};

static void *keep(void *data)
{
	struct keeper *keeper = data;
	g_autofree char *path = g_strdup_printf("/proc/self/task/%d/syscall", keeper->tid);
	for (bool waits = false; !waits; g_usleep(200)) {
		g_autofree char *text = NULL;
		g_file_get_contents(path, &text, NULL, NULL);
		char *rest;
		waits = strtol(text, &rest, 10) == SYS_futex &&
			strtoull(rest, NULL, 16) - (uintptr_t)keeper->specimen->ring <
				RING_HEADER_BYTES;
	}
	keeper->position = keeper->specimen->ring->position;
	keeper->act(keeper);
	return NULL;
}

// Calls the function, and has `act` run once it sleeps in a probe. Returns the position then.
static uint64_t call_and_act(struct specimen *specimen, const char *name,
			     void (*act)(struct keeper *keeper))
{
	specimen->ring->lease_ticks = UINT64_MAX - 1;
	struct keeper keeper = { specimen, gettid(), act, 0 };
	GThread *thread = g_thread_new("keeper", keep, &keeper);
	uint64_t registers[16], expected[16];
	for (size_t i = 0; i < 16; i++)
		expected[i] = registers[i] = 100 + i;
	specimen_call(function_named(specimen, name), registers, NULL, NULL);
	g_thread_join(thread);
	expected[4] = registers[4];
	assert_memory_equal(registers, expected, sizeof(expected));
	return keeper.position;
}

static void make_room(struct keeper *keeper)
{
	keeper->specimen->ring->limit = UINT64_MAX;
}

static void end_lease(struct keeper *keeper)
{
	keeper->specimen->ring->lease_ticks = 0;
}

static void answer(struct keeper *keeper)
{
	keeper->specimen->ring->request--;
}

static const struct specimen *interrupted;
static enum image_outcome outcome;
static struct image_place place;
static uint64_t stopped_at;

static void leave_in_handler(int signal, siginfo_t *info, void *data)
{
	greg_t *registers = ((ucontext_t *)data)->uc_mcontext.gregs;
	outcome = specimen_leave(interrupted, data, NULL);
	stopped_at = registers[REG_RIP];
	image_locate(interrupted->image, stopped_at, &place);
	if (signal == SIGSEGV)
		registers[REG_RDI] = (greg_t)&stopped_at;
}

static void catch_with_leave(const struct specimen *specimen, int signal)
{
	static char stack[1 << 18];
	interrupted = specimen;
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
	struct sigaction action = { .sa_sigaction = leave_in_handler,
				    .sa_flags = SA_SIGINFO | SA_ONSTACK };
	sigaction(signal, &action, NULL);
}

static void interrupt(struct keeper *keeper)
{
	tgkill(getpid(), keeper->tid, SIGUSR1);
}

static void test_lossless_probe_waits(void **state)
{
	void (*const acts[])(struct keeper *) = { make_room, end_lease, interrupt };
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	specimen_patch(specimen, (struct image_options){ .lossless = true });
	catch_with_leave(specimen, SIGUSR1);
	for (size_t i = 0; i < G_N_ELEMENTS(acts); i++) {
		specimen->ring->position = 0;
		specimen->ring->limit = sizeof(struct ring_slot);
		assert_int_equal(call_and_act(specimen, "last", acts[i]), sizeof(struct ring_slot));
		assert_int_equal(specimen->ring->position, 2 * sizeof(struct ring_slot));
	}
	assert_int_equal(outcome, IMAGE_LEFT);
}

static void test_loader_probe_waits(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	assert_true(plan_has_loader_probe(specimen->plan));
	specimen_patch(specimen, (struct image_options){ .loader_probe = true });
	call_and_act(specimen, "_dl_debug_state", answer);
	assert_int_equal(specimen->ring->request, 0);
	uint64_t before_ticks = clock_ticks();
	call_and_act(specimen, "_dl_debug_state", end_lease);
	assert_int_equal(specimen->ring->request, 1);
	assert_int_equal(specimen->ring->bell, 2);
	assert_in_range(specimen->ring->request_ticks, before_ticks, clock_ticks());
	assert_int_equal(specimen->ring->position, 0);
}

static void test_fault_maps_to_the_original(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	specimen_patch(specimen, (struct image_options){ 0 });
	catch_with_leave(specimen, SIGSEGV);
	const struct {
		const char *name;
		size_t offset;
	} cases[] = { { "loads", 1 }, { "stores", 2 } };
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		uint8_t *function = function_named(specimen, cases[i].name);
		specimen_call(function, (uint64_t[16]){ 0 }, NULL, NULL);
		assert_int_equal(outcome, IMAGE_STUCK);
		assert_true(place.exact);
		assert_int_equal(place.function, specimen_index(specimen, cases[i].name));
		assert_ptr_equal(place.original, function + cases[i].offset);
	}
	assert_int_equal(specimen->ring->position, 4 * sizeof(struct ring_slot));
}

static void test_area_out_of_reach(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	g_autoptr(GError) error = NULL;
	assert_null(image_new(specimen->plan, &(struct image_options){ 0 }, UINT64_C(3) << 30, NULL,
			      &error));
	assert_error_has(error, "2 GB");
}

static void test_call_cost_leaves_gs_alone(void **state)
{
	g_autoptr(specimen_t) specimen = specimen_new(assembly);
	specimen_patch(specimen, (struct image_options){ 0 });
	assert_true(image_call_cost_ns() > 0);
	call_leaf(specimen);
	assert_int_equal(specimen->ring->position, 2 * sizeof(struct ring_slot));
}

// The ban stays, so this comes last.
static void test_call_cost_where_no_code_may_be_made(void **state)
{
	enum {
		SET_MDWE = 65,
		REFUSE_EXEC_GAIN = 1
	};
	if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0L, 0L, 0L) < 0)
		skip();
	assert_true(image_call_cost_ns() > 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_watching_alone),
		cmocka_unit_test(test_slots_around_a_pause_are_copied),
		cmocka_unit_test(test_point_keeps_flags_and_red_zone),
		cmocka_unit_test(test_jump_into_another_function),
		cmocka_unit_test(test_ring_wraps),
		cmocka_unit_test(test_lossless_probe_waits),
		cmocka_unit_test(test_loader_probe_waits),
		cmocka_unit_test(test_fault_maps_to_the_original),
		cmocka_unit_test(test_area_out_of_reach),
		cmocka_unit_test(test_call_cost_leaves_gs_alone),
		cmocka_unit_test(test_call_cost_where_no_code_may_be_made),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
