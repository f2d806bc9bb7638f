// The source that patches every function's entry and exits. live/ records, replay/ decodes.
#include "base/io.h"
#include "calls/live/budget.h"
#include "calls/live/drain.h"
#include "calls/live/family.h"
#include "calls/live/follow.h"
#include "calls/live/lane.h"
#include "calls/live/setup.h"
#include "calls/live/snapshot.h"
#include "calls/live/warming.h"
#include "calls/live/watching.h"
#include "calls/replay/replay.h"
#include "symbols/unwind.h"

// Only the loader's probe wakes the keeper. At watch rings and lossless ones it has to look.
#define BUSY_POLL_NS NS_PER_MS
#define WATCHING_POLL_NS (3 * NS_PER_MS)
#define IDLE_POLL_NS (250 * NS_PER_MS)
#define POLL_NS_A_LANE (2 * NS_PER_US)

extern const struct source_type calls_source;

struct calls {
	struct source source;
	struct engine engine;
	struct drain *drain;
};

static struct space *space_at(const struct engine *engine, size_t index)
{
	return engine->spaces->pdata[index];
}

static void free_empty_spaces(struct engine *engine)
{
	for (size_t i = engine->spaces->len; i-- > 0;)
		if (!space_at(engine, i)->lanes->len)
			g_ptr_array_remove_index(engine->spaces, i);
}

static void calls_release(struct source *source)
{
	struct calls *calls = (struct calls *)source;
	struct engine *engine = &calls->engine;
	engine->releasing = true;
	drain_close(calls->drain);
	// Children born meanwhile are restored at their first halt, and add spaces.
	for (size_t i = 0; i < engine->spaces->len; i++) {
		struct space *space = space_at(engine, i);
		space->excluded = true;
		if (space->state == SPACE_LIVE || space->state == SPACE_FOUND)
			setup_leave(space);
	}
	engine->polling = true;
	target_free(engine->target);
	drain_free(calls->drain);
	g_autofree char *unmatched =
		engine->next_serial ? catalog_unmatched(engine->catalog) : NULL;
	if (unmatched)
		source_notice(engine->host,
			      "--only %s matched no function; `rearview functions` lists them",
			      unmatched);
	g_ptr_array_unref(engine->spaces);
	g_queue_clear_full(&engine->ended_lanes, (GDestroyNotify)lane_free);
	pool_free(engine->pool);
	lookout_free(engine->lookout);
	unwinder_free(engine->unwinder);
	catalog_free(engine->catalog);
	json_decref(engine->dropped);
	g_hash_table_unref(engine->said);
	g_hash_table_unref(engine->kept);
	g_free(calls);
}

static struct source *calls_create(const struct source_options *options, struct source_host *host,
				   GError **error)
{
	struct calls *calls = g_new0(struct calls, 1);
	struct engine *engine = &calls->engine;
	*engine = (struct engine){
		.client = follow_client,
		.options = options,
		.host = host,
		.first_pair = clock_pair_now(),
		.call_cost_ns = image_call_cost_ns(),
		.unwinder = unwinder_new(),
		.spaces = g_ptr_array_new_with_free_func((GDestroyNotify)space_destroy),
		.dropped = json_array(),
		.said = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.kept = g_hash_table_new_full(NULL, NULL, NULL, g_free),
	};
	engine->client.halts_threads = !options->no_children;
	engine->target = target_new(&engine->client, error);
	engine->catalog = engine->target ? catalog_new(options, host, error) : NULL;
	engine->lookout = engine->catalog ? lookout_new(error) : NULL;
	if (engine->lookout && engine_is_lossless(engine))
		calls->drain = drain_new(engine, error);
	if (!engine->lookout || (engine_is_lossless(engine) && !calls->drain)) {
		calls_release(&calls->source);
		return NULL;
	}
	engine->pool = pool_new(options, engine->lookout);
	calls->source = (struct source){ &calls_source, target_fd(engine->target), 0, false };

	g_autofree char *clock =
		file_text("/sys/devices/system/clocksource/clocksource0/current_clocksource");
	if (clock && !g_str_equal(clock, "tsc"))
		source_notice(
			host,
			"the kernel's clock is %s, not tsc, so times on different CPUs may disagree",
			clock);
	return &calls->source;
}

static bool calls_add_process(struct source *source, pid_t pid, bool before_exec, GError **error)
{
	struct engine *engine = &((struct calls *)source)->engine;
	pool_consider_cgroup(engine->pool, pid);
	if (before_exec && engine->options->max_memory &&
	    !pool_check_room(engine->pool, 1, UINT64_MAX, error))
		return false;
	source->poll_at_ns = 0;
	return before_exec ? target_add(engine->target, pid, true, error) != NULL :
			     family_attach(engine, pid, error);
}

// Returns whether a thread was waiting in the loader's probe.
static bool serve_loader(struct space *space)
{
	for (size_t i = 0; i < space->lanes->len; i++) {
		const struct lane *asking = space->lanes->pdata[i];
		struct ring *ring = asking->ring; // Lasts as long as the space.
		if (!ring || !__atomic_load_n(&ring->header->request, __ATOMIC_ACQUIRE))
			continue;
		uint64_t since_ticks = ring->header->request_ticks;
		space->in_loader = space->lanes->len == 1;
		if (space->state == SPACE_LIVE)
			setup_modules(space, asking->about.tid);
		space->in_loader = false;
		for (size_t j = 0; j < space->lanes->len; j++)
			if (((struct lane *)space->lanes->pdata[j])->ring == ring)
				lane_note_stop(space->lanes->pdata[j], since_ticks, clock_ticks());
		ring_wake(&ring->header->request, 0);
		warming_begin(space, clock_now_ns());
		return true;
	}
	return false;
}

// Returns when it next needs tending.
static uint64_t tend_space(struct space *space, uint64_t now)
{
	struct engine *engine = space->engine;
	g_autoptr(GError) error = NULL;
	if (space->state == SPACE_FOUND && space->lanes->len && !setup_found(space, &error))
		source_notice(engine->host, "a child is not recorded: %s", error->message);
	if (serve_loader(space))
		return now; // Another thread may be waiting too.
	if (engine->options->budget > 0 && space->arena && space->state == SPACE_LIVE &&
	    space->lanes->len)
		return budget_enforce(space, now);
	return UINT64_MAX;
}

static bool calls_poll(struct source *source, GError **error)
{
	struct calls *calls = (struct calls *)source;
	struct engine *engine = &calls->engine;
	engine_poll(engine, 0);
	uint64_t now = clock_now_ns(), due = UINT64_MAX;
	for (size_t i = 0; i < engine->spaces->len; i++) {
		uint64_t its = tend_space(space_at(engine, i), now);
		uint64_t warming = warming_step(space_at(engine, i), now);
		due = MIN(due, MIN(its, warming));
	}
	free_empty_spaces(engine);

	size_t lane_count = 0;
	bool busy = false;
	for (size_t i = 0; i < engine->spaces->len; i++) {
		const struct space *space = space_at(engine, i);
		for (size_t j = 0; j < space->lanes->len; j++)
			busy |= watching_read(space->lanes->pdata[j]);
		lane_count += space->lanes->len;
		if (space->state == SPACE_FOUND)
			due = now;
	}
	bool draining = false;
	if (calls->drain && !drain_step(calls->drain, &draining, error))
		return false;
	bool looks = calls->drain || catalog_has_watchers(engine->catalog);
	uint64_t interval = busy || draining ? BUSY_POLL_NS :
			    looks	     ? WATCHING_POLL_NS :
					       IDLE_POLL_NS;
	due = MIN(due, clock_now_ns() + interval + lane_count * POLL_NS_A_LANE);
	source->poll_at_ns =
		lookout_heard(engine->lookout) ? 0 : MIN(due, target_due_ns(engine->target));
	source->finished = target_is_empty(engine->target);
	return true;
}

static bool save_rings(struct calls *calls, struct snapshot *snapshot, GError **error)
{
	struct saving *saving = snapshot_begin(&calls->engine, snapshot, error);
	while (saving && !snapshot_is_saved(saving) && calls_poll(&calls->source, NULL) &&
	       !calls->source.finished)
		engine_poll(&calls->engine, NS_PER_MS / 2);
	return saving && snapshot_end(saving, error);
}

static bool calls_snapshot(struct source *source, struct snapshot *snapshot, GError **error)
{
	struct calls *calls = (struct calls *)source;
	struct engine *engine = &calls->engine;
	source->poll_at_ns = 0;
	for (size_t i = 0; engine->options->stacks_only && i < engine->spaces->len; i++) {
		if (space_at(engine, i)->state == SPACE_LIVE) {
			setup_modules(space_at(engine, i), 0);
			setup_start_lanes(space_at(engine, i));
		}
	}
	if (!calls->drain)
		return save_rings(calls, snapshot, error);
	bool saved = drain_finish(calls->drain, snapshot, error);
	g_clear_pointer(&calls->drain, drain_free);
	return saved;
}

static bool calls_call_is_open(struct source *source, pid_t tid, uint32_t stack, uint64_t entry_ns)
{
	g_autoptr(GPtrArray) lanes = engine_lanes(&((struct calls *)source)->engine);
	for (size_t i = 0; i < lanes->len; i++)
		if (((struct lane *)lanes->pdata[i])->about.tid == tid)
			return watching_call_is_open(lanes->pdata[i], stack, entry_ns);
	return true;
}

static struct ring_advice calls_advise(struct source *source, double times)
{
	const struct engine *engine = &((struct calls *)source)->engine;
	return pool_advise(engine->pool, engine->shortest,
			   ring_advice_round((double)engine->shortest.data_bytes * times));
}

const struct source_type calls_source = {
	"calls",       calls_create,   calls_add_process,
	calls_poll,    calls_snapshot, calls_call_is_open,
	calls_release, replay_calls,   calls_advise,
};
