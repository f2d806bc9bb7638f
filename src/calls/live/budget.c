#include "calls/live/budget.h"

#include <time.h>

#include "calls/choice.h"
#include "calls/live/kept.h"
#include "calls/live/modules.h"

#define EAGER_NS (5 * NS_PER_MS) // Between looks, while functions are being dropped,
#define CALM_NS (50 * NS_PER_MS) // and otherwise.
// The kernel counts a running thread's time by ticks, so less than this says little.
#define ENOUGH_CPU_NS (10 * NS_PER_MS)
// Dropping goes on to this share of the budget, so that it need not start again at once.
#define HEADROOM 0.75

enum {
	// Of each ring. A glance shows the load; choosing what to drop takes a close look, and that
	// long a use of the CPU would be in the tail of a server's latency.
	GLANCE_SLOTS = 1 << 11,
	CLOSE_LOOK_SLOTS = 1 << 16,
};

struct budget {
	uint64_t due_ns;
	uint64_t cpu_ns; // Of the process when the present window began.
};

static uint64_t cpu_time(pid_t pid)
{
	clockid_t clock;
	struct timespec time;
	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return 0;
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static uint64_t new_slots(const struct lane *lane)
{
	uint64_t position = lane->started && lane->ring ? ring_position(lane->ring) : 0;
	return (position - MIN(position, lane->budget_position)) / sizeof(struct ring_slot);
}

static void begin_window(struct space *space)
{
	for (size_t i = 0; i < space->lanes->len; i++) {
		struct lane *lane = space->lanes->pdata[i];
		lane->budget_position += new_slots(lane) * sizeof(struct ring_slot);
	}
	space->budget->cpu_ns = space->lanes->len ? cpu_time(space_process(space)->pid) : 0;
}

// Samples of the ring, spread over the window, each of which stands for its share of the slots.
static void count_lane(const struct lane *lane, uint64_t most_slots, struct choice *choice)
{
	enum {
		PIECE_SLOTS = 1024
	};
	uint64_t count = new_slots(lane);
	uint64_t kept = MIN(count, lane->ring_bytes * 3 / 4 / sizeof(struct ring_slot));
	uint64_t pieces = (MIN(kept, most_slots) + PIECE_SLOTS - 1) / PIECE_SLOTS;
	uint64_t first = lane->budget_position / sizeof(struct ring_slot) + count - kept;
	for (uint64_t i = 0; i < pieces; i++) {
		struct ring_slot copy[PIECE_SLOTS];
		size_t size = MIN(PIECE_SLOTS, kept / pieces);
		for (size_t j = 0; j < size; j++)
			copy[j] = *ring_slot_at(lane->ring,
						(first + i * (kept / pieces) + j) * sizeof(*copy));
		choice_count(choice, copy, size, (double)count / (double)(pieces * size));
	}
}

static bool must_keep(const void *space, uint32_t id)
{
	struct engine *engine = ((const struct space *)space)->engine;
	if (catalog_watchers(engine->catalog, id).entries)
		return true;
	size_t index;
	const struct unit *unit = catalog_function(engine->catalog, id, &index);
	return unit && kept_in_unit(engine, unit)[index];
}

static struct choice *count_lanes(const struct space *space, uint64_t most_slots)
{
	struct choice *choice = choice_new(catalog_id_limit(space->engine->catalog));
	for (size_t i = 0; i < space->lanes->len; i++)
		count_lane(space->lanes->pdata[i], most_slots, choice);
	return choice;
}

// Returns whether the load was over what is allowed.
static bool keep_load_within(struct space *space, double allowed)
{
	struct engine *engine = space->engine;
	g_autoptr(choice_t) glance = count_lanes(space, GLANCE_SLOTS);
	if (choice_load(glance) <= allowed)
		return false;
	g_autoptr(choice_t) choice = count_lanes(space, CLOSE_LOOK_SLOTS);
	if (choice_load(choice) <= allowed)
		return false;
	bool enough;
	g_autoptr(GArray) ids = choice_make(choice, allowed * HEADROOM, must_keep, space, &enough);
	if (!enough)
		engine_notice(
			engine, "budget",
			"the budget cannot be met, because the %s of %s alone cost more; choose ones that are called less often",
			engine->options->kept ? "functions of --filter and the triggers" :
						"watched functions",
			space->name);
	g_autoptr(GError) error = NULL;
	if (!modules_drop(space, ids, "budget", &error) && !error_is(error, ERROR_GONE))
		engine_notice(engine, "drop", "cannot keep %s within the budget: %s", space->name,
			      error->message);
	return true;
}

uint64_t budget_enforce(struct space *space, uint64_t now_ns)
{
	if (!space->budget) {
		space->budget = g_new0(struct budget, 1);
		space->budget->due_ns = now_ns + EAGER_NS;
		begin_window(space);
	}
	struct budget *budget = space->budget;
	if (now_ns < budget->due_ns)
		return budget->due_ns;
	double cpu_ns = (double)(cpu_time(space_process(space)->pid) - budget->cpu_ns), calls = 0;
	for (size_t i = 0; i < space->lanes->len; i++)
		calls += (double)new_slots(space->lanes->pdata[i]) / 2;
	// The least that the probes can have cost is taken off, so that too little is dropped
	// rather than too much. The next look corrects that.
	double cost_ns = space->engine->call_cost_ns;
	double own_ns = MAX(cpu_ns - calls * cost_ns, cpu_ns / 8);
	double allowed = space->engine->options->budget * own_ns / cost_ns;
	bool over = calls * COLD_CALL_LOAD > allowed;
	if (cpu_ns >= ENOUGH_CPU_NS) {
		over = over && keep_load_within(space, allowed);
		begin_window(space);
	}
	budget->due_ns = clock_now_ns() + (over ? EAGER_NS : CALM_NS);
	return budget->due_ns;
}
