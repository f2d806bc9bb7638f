#include "support.h"

#include "analysis/sched_report.h"
#include "analysis/state_totals.h"
#include "trace/json_fields.h"

#define IDLE NO_THREAD

static struct event switch_at(uint64_t time_ns, uint16_t cpu, uint32_t from,
			      enum thread_state state, uint32_t to)
{
	return (struct event){ time_ns, from, to, EVENT_SWITCH, .cpu = cpu, .sched.state = state };
}

static struct event wakeup_at(uint64_t time_ns, uint16_t cpu, uint32_t thread, uint32_t waker)
{
	return (struct event){ time_ns, thread, waker, EVENT_WAKEUP, .cpu = cpu };
}

static struct event move_at(uint64_t time_ns, uint32_t thread, uint16_t from, uint16_t to)
{
	return (struct event){ time_ns,		thread,	   0,
			       EVENT_MIGRATION, .cpu = to, .sched.other_cpu = from };
}

static struct event loss_at(uint64_t time_ns, uint16_t cpu, uint64_t duration_ns)
{
	return (struct event){ time_ns,	  NO_THREAD,  GAP_LOST_SCHED,
			       EVENT_GAP, .cpu = cpu, .duration_ns = duration_ns };
}

static struct event flagged(struct event event, uint8_t flags)
{
	event.flags = flags;
	return event;
}

// Thread 0's spans that are not empty, as a letter and an end each.
struct story {
	struct states_listener listener;
	GString *text;
};

static void tell(struct states_listener *listener, const struct state_span *span)
{
	if (span->thread == 0 && span->from_ns < span->to_ns)
		g_string_append_printf(
			((struct story *)listener)->text, "%c%d ",
			span->state == STATE_RUNNABLE && span->woken ? 'W' : "?RPSDTX"[span->state],
			(int)span -> to_ns);
}

static void check_story(const char *expected, const struct event *events, size_t count)
{
	g_autoptr(GString) text = g_string_new(NULL);
	struct story story = { { .thread_span = tell }, text };
	struct states *states = states_new(&story.listener);
	states_feed(states, events, count);
	states_finish(states, 100);
	states_free(states);
	assert_string_equal(g_strchomp(text->str), expected);
}

#define EVENTS(...)                      \
	(struct event[]){ __VA_ARGS__ }, \
		sizeof((struct event[]){ __VA_ARGS__ }) / sizeof(struct event)

static void first_event_decides_the_past(void **state)
{
	check_story("R10 D100", EVENTS(switch_at(10, 0, 0, STATE_UNINTERRUPTIBLE, IDLE)));
	check_story("?10 R100", EVENTS(switch_at(10, 0, IDLE, STATE_RUNNABLE, 0)));
	struct event elsewhere = switch_at(20, 1, IDLE, STATE_RUNNABLE, 2);
	check_story("S10 W100", EVENTS(wakeup_at(10, 0, 0, 1), elsewhere));
	check_story("X10 W100",
		    EVENTS(flagged(wakeup_at(10, 0, 0, 1), EVENT_NEW_THREAD), elsewhere));
}

static void wakeups_alone_decide_nothing(void **state)
{
	check_story("?100", EVENTS(wakeup_at(10, 0, 0, 1)));
	check_story("?100",
		    EVENTS(wakeup_at(10, 0, 0, 1), wakeup_at(20, 0, 0, 1), move_at(30, 0, 0, 1)));
}

static void needless_wakeups_invent_no_wait(void **state)
{
	check_story("R20 S100",
		    EVENTS(wakeup_at(10, 0, 0, 1), switch_at(20, 0, 0, STATE_SLEEPING, IDLE)));
	check_story("S10 W30 R50 S100",
		    EVENTS(wakeup_at(10, 0, 0, 1), wakeup_at(20, 0, 0, 1),
			   switch_at(30, 0, IDLE, STATE_RUNNABLE, 0), wakeup_at(40, 0, 0, 1),
			   switch_at(50, 0, 0, STATE_SLEEPING, IDLE)));
}

static void missing_switches_leave_unknown_time(void **state)
{
	// It is not the one that leaves its CPU.
	check_story("R10 P20 ?60 W100",
		    EVENTS(switch_at(10, 0, 0, STATE_RUNNABLE, 1),
			   switch_at(20, 0, 1, STATE_SLEEPING, 0),
			   switch_at(40, 0, 2, STATE_SLEEPING, IDLE), wakeup_at(60, 0, 0, IDLE)));
	// It leaves a CPU that it was not seen to get.
	check_story("S20 ?70 S100",
		    EVENTS(switch_at(10, 0, 1, STATE_SLEEPING, 2), wakeup_at(20, 0, 0, 2),
			   switch_at(70, 0, 0, STATE_SLEEPING, IDLE)));
	// It may have had a turn.
	check_story("S20 ?70 R100",
		    EVENTS(switch_at(10, 0, 1, STATE_SLEEPING, 2), wakeup_at(20, 0, 0, 2),
			   switch_at(70, 0, 3, STATE_SLEEPING, 0)));
	// It comes in on a second CPU.
	check_story("R5 P10 ?30 R100", EVENTS(switch_at(5, 0, 0, STATE_RUNNABLE, 1),
					      switch_at(10, 0, 1, STATE_SLEEPING, 0),
					      switch_at(30, 1, IDLE, STATE_RUNNABLE, 0)));
}

static void a_loss_spares_only_those_running_elsewhere(void **state)
{
	check_story("R10 S20 ?50 S70 W100", EVENTS(switch_at(10, 0, 0, STATE_SLEEPING, IDLE),
						   loss_at(20, 1, 30), wakeup_at(70, 0, 0, IDLE)));
	check_story("?10 R70 S100",
		    EVENTS(switch_at(10, 0, IDLE, STATE_RUNNABLE, 0), loss_at(20, 1, 30),
			   switch_at(70, 0, 0, STATE_SLEEPING, IDLE)));
	check_story("?10 R20 ?50 R70 S100",
		    EVENTS(switch_at(10, 0, IDLE, STATE_RUNNABLE, 0), loss_at(20, 0, 30),
			   switch_at(70, 0, 0, STATE_SLEEPING, IDLE)));
}

static void a_record_may_state_where_it_begins(void **state)
{
	check_story("?10 D100", EVENTS(loss_at(0, NO_CPU, 10),
				       flagged(switch_at(10, 0, 0, STATE_UNINTERRUPTIBLE, IDLE),
					       EVENT_INFERRED)));
	check_story("R40 P60 R100",
		    EVENTS(flagged(switch_at(0, 0, IDLE, STATE_RUNNABLE, 0),
				   EVENT_INFERRED | EVENT_PARTIAL),
			   flagged(switch_at(40, 0, 0, STATE_RUNNABLE, IDLE), EVENT_PARTIAL),
			   flagged(switch_at(60, 1, IDLE, STATE_RUNNABLE, 0), EVENT_PARTIAL)));
}

// A random scheduler, whose true state at every tick is kept to check the analyses against.
enum {
	CPUS = 3,
	THREADS = 6,
	TICKS = 60000, // More changes than cpu_load's queue holds.
};

struct moment {
	uint8_t state[THREADS], cpu[THREADS];
	uint32_t running[CPUS];
};

struct world {
	struct states_listener listener;
	struct moment truth[TICKS];
	GArray *events;
	uint64_t thread_ns[THREADS], cpu_ns[CPUS], unknown_ns;
};

// Returns the CPU that reports the event, or NO_CPU if nothing happens.
static uint16_t step(GRand *random, uint64_t tick, struct moment *now, struct event *event)
{
	uint32_t thread = g_rand_int_range(random, 0, THREADS);
	uint16_t cpu = now->cpu[thread], other = g_rand_int_range(random, 0, CPUS);
	if (now->state[thread] == STATE_SLEEPING) {
		*event = wakeup_at(tick, other, thread, now->running[cpu]);
		now->state[thread] = STATE_RUNNABLE;
		now->cpu[thread] = other;
	} else if (now->state[thread] == STATE_RUNNING) {
		*event = switch_at(tick, cpu, thread, STATE_SLEEPING, IDLE);
		now->state[thread] = STATE_SLEEPING;
		now->running[cpu] = IDLE;
	} else if (g_rand_int_range(random, 0, 4) == 0) {
		if (other == cpu)
			return NO_CPU;
		*event = move_at(tick, thread, cpu, other);
		now->cpu[thread] = other;
	} else {
		*event = switch_at(tick, cpu, now->running[cpu], STATE_RUNNABLE, thread);
		if (now->running[cpu] != IDLE)
			now->state[now->running[cpu]] = STATE_RUNNABLE;
		now->state[thread] = STATE_RUNNING;
		now->running[cpu] = thread;
	}
	return cpu;
}

static struct world *world_new(uint32_t seed, bool lossy)
{
	struct world *world = g_new0(struct world, 1);
	world->events = g_array_new(false, false, sizeof(struct event));
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	struct moment now = { .running = { IDLE, IDLE, IDLE } };
	memset(now.state, STATE_SLEEPING, THREADS);
	uint64_t lost_until[CPUS] = { 0 };
	for (uint64_t tick = 0; tick < TICKS; tick++) {
		struct event event;
		uint16_t cpu = step(random, tick, &now, &event);
		if (cpu != NO_CPU && tick >= lost_until[cpu])
			g_array_append_val(world->events, event);
		world->truth[tick] = now;
		if (!lossy || g_rand_int_range(random, 0, 100))
			continue;
		uint16_t lossy_cpu = g_rand_int_range(random, 0, CPUS + 1);
		event = loss_at(tick, lossy_cpu == CPUS ? NO_CPU : lossy_cpu,
				g_rand_int_range(random, 0, 30));
		g_array_append_val(world->events, event);
		for (size_t i = 0; i < CPUS; i++)
			if (event.cpu == i || event.cpu == NO_CPU)
				lost_until[i] = MAX(lost_until[i], tick + event.duration_ns);
	}
	return world;
}

static void world_free(struct world *world)
{
	g_array_unref(world->events);
	g_free(world);
}

static void check_thread(struct states_listener *listener, const struct state_span *span)
{
	struct world *world = (struct world *)listener;
	assert_int_equal(span->from_ns, world->thread_ns[span->thread]);
	world->thread_ns[span->thread] = span->to_ns;
	for (uint64_t tick = span->from_ns; tick < span->to_ns; tick++) {
		world->unknown_ns += span->state == STATE_UNKNOWN;
		if (span->state != STATE_UNKNOWN)
			assert_int_equal(span->state, world->truth[tick].state[span->thread]);
		if (span->state == STATE_RUNNING || span->state == STATE_RUNNABLE)
			assert_int_equal(span->cpu, world->truth[tick].cpu[span->thread]);
	}
}

static void check_cpu(struct states_listener *listener, const struct cpu_span *span)
{
	struct world *world = (struct world *)listener;
	assert_int_equal(span->from_ns, world->cpu_ns[span->cpu]);
	world->cpu_ns[span->cpu] = span->to_ns;
	for (uint64_t tick = span->from_ns; tick < span->to_ns && span->use != CPU_UNKNOWN; tick++)
		assert_int_equal(span->thread, world->truth[tick].running[span->cpu]);
}

static struct cpu_load_totals true_load(const struct world *world, uint64_t from, uint64_t to)
{
	struct cpu_load_totals totals = { 0 };
	for (const struct moment *now = world->truth + from; now < world->truth + to; now++) {
		unsigned idle = 0, overloaded = 0, waiting = 0;
		for (size_t cpu = 0; cpu < CPUS; cpu++) {
			unsigned queue = 0;
			for (size_t thread = 0; thread < THREADS; thread++)
				queue += now->state[thread] == STATE_RUNNABLE &&
					 now->cpu[thread] == cpu;
			idle += now->running[cpu] == IDLE && !queue;
			overloaded += now->running[cpu] != IDLE && queue;
			waiting += now->running[cpu] != IDLE ? queue : 0;
		}
		totals.idle_ns += idle;
		totals.wall_ns += idle && overloaded;
		totals.per_cpu_ns += MIN(idle, overloaded);
		totals.per_thread_ns += MIN(idle, waiting);
	}
	return totals;
}

static void spans_cover_all_time_and_never_lie(void **state)
{
	for (uint32_t seed = 0; seed < 20; seed++) {
		bool lossy = seed > 3;
		struct world *world = world_new(seed, lossy);
		world->listener = (struct states_listener){
			check_thread, check_cpu, state_totals_new((struct sched_range){ 0, TICKS })
		};
		struct states *states = states_new(&world->listener);
		states_feed(states, (struct event *)world->events->data, world->events->len);
		states_finish(states, TICKS);
		for (size_t thread = 0; thread < THREADS; thread++)
			assert_int_equal(world->thread_ns[thread], TICKS);
		for (size_t cpu = 0; cpu < CPUS; cpu++)
			assert_int_equal(world->cpu_ns[cpu], TICKS);
		assert_int_equal(states_broken_links(states), 0);
		assert_in_range(world->unknown_ns, 0, lossy ? THREADS * TICKS / 4 : 0);

		struct cpu_load_totals found = cpu_load_finish(world->listener.totals->load, TICKS);
		struct cpu_load_totals truth = true_load(world, 0, TICKS);
		assert_in_range(found.wall_ns, lossy ? truth.wall_ns / 2 : truth.wall_ns,
				truth.wall_ns);
		if (!lossy)
			assert_memory_equal(&found, &truth, sizeof(truth));
		state_totals_free(world->listener.totals);
		states_free(states);
		world_free(world);
	}
}

static const json_t *row_of(const json_t *rows, int32_t tid)
{
	for (size_t i = 0; i < json_array_size(rows); i++)
		if (field_count(json_array_get(rows, i), "tid") == (uint64_t)tid)
			return json_array_get(rows, i);
	return NULL;
}

static json_t *report_of(const struct event *events, size_t count,
			 struct sched_report_options options)
{
	g_autoptr(trace_t) trace = trace_new();
	for (int thread = 0; thread < THREADS; thread++)
		trace_add_thread(trace, 100 + thread / 2 * 2, 100 + thread, "name");
	g_autoptr(sched_report_t) report = sched_report_new(trace, &options);
	struct sink *sink = sched_report_sink(report);
	assert_true(sink->consume(sink, events, count, NULL));
	return sched_report_finish(report, NULL);
}

static void a_range_is_reported_as_it_was(void **state)
{
	enum {
		FROM = 1234,
		TO = 45678
	};
	struct world *world = world_new(7, false);
	g_autoptr(json_t) report =
		report_of((struct event *)world->events->data, world->events->len,
			  (struct sched_report_options){ FROM, TO, .antagonists_tid = 100 });
	const json_t *antagonists =
		json_object_get(json_object_get(report, "antagonists"), "threads");
	uint64_t process_run_ns = 0;
	for (uint32_t thread = 0; thread < THREADS; thread++) {
		uint64_t ns[STATE_DEAD] = { 0 }, in_the_way = 0, moves = 0, wakeups = 0;
		for (const struct moment *now = world->truth + FROM; now <= world->truth + TO;
		     now++) {
			moves += now->cpu[thread] != now[-1].cpu[thread];
			wakeups += now[-1].state[thread] == STATE_SLEEPING &&
				   now->state[thread] != STATE_SLEEPING;
			if (now == world->truth + TO)
				break;
			ns[now->state[thread]]++;
			in_the_way += now->state[0] == STATE_RUNNABLE &&
				      now->running[now->cpu[0]] == thread;
		}
		const json_t *row = row_of(json_object_get(report, "threads"), 100 + thread);
		assert_int_equal(field_count(row, "run_ns"), ns[STATE_RUNNING]);
		assert_int_equal(field_count(row, "wait_ns"), ns[STATE_RUNNABLE]);
		assert_int_equal(field_count(row, "sleep_ns"), ns[STATE_SLEEPING]);
		assert_int_equal(field_count(row, "migrations"), moves);
		assert_int_equal(field_count(row, "wakeups"), wakeups);
		assert_int_equal(field_count(row_of(antagonists, 100 + thread), "ns"), in_the_way);
		process_run_ns += thread < 2 ? ns[STATE_RUNNING] : 0;
	}
	const json_t *processes = json_object_get(report, "processes");
	assert_int_equal(json_array_size(processes), THREADS / 2);
	for (size_t i = 0; i < THREADS / 2; i++)
		if (field_count(json_array_get(processes, i), "pid") == 100)
			assert_int_equal(field_count(json_array_get(processes, i), "run_ns"),
					 process_run_ns);
	const json_t *overload =
		json_object_get(json_object_get(report, "utilisation"), "idle_while_overloaded");
	assert_int_equal(field_count(overload, "per_thread_ns"),
			 true_load(world, FROM, TO).per_thread_ns);
	world_free(world);
}

// Antagonists need every span, which rules out the fast path.
static void the_fast_path_gives_the_same_report(void **state)
{
	for (uint32_t seed = 0; seed < 12; seed++) {
		struct world *world = world_new(seed, seed % 2);
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct event *events = (struct event *)world->events->data;
		size_t count = 0;
		for (size_t i = 0; i < world->events->len; i++) {
			events[count] = events[i];
			if (events[i].kind != EVENT_GAP)
				events[count].sched.priority = events[count].sched.next_priority =
					i;
			count += seed < 4 || g_rand_int_range(random, 0, 50); // Broken links.
		}
		struct sched_report_options options = { 500 * (uint64_t)(seed % 3),
							.to_ns = seed % 3 ? TICKS - 500 :
									    UINT64_MAX };
		g_autoptr(json_t) fast = report_of(events, count, options);
		options.antagonists_tid = 100;
		g_autoptr(json_t) slow = report_of(events, count, options);
		json_object_del(slow, "antagonists");
		assert_true(json_equal(fast, slow));
		world_free(world);
	}
}

static void latency_runs_from_the_first_wakeup_to_the_cpu(void **state)
{
	g_autoptr(json_t) report = report_of(
		EVENTS(switch_at(0, 0, IDLE, STATE_RUNNABLE, 1), wakeup_at(10, 0, 0, 1),
		       wakeup_at(15, 0, 0, 2), move_at(20, 0, 0, 1),
		       switch_at(45, 1, IDLE, STATE_RUNNABLE, 0),
		       switch_at(50, 1, 0, STATE_RUNNABLE, 3),
		       switch_at(150, 1, 3, STATE_SLEEPING, 0),
		       switch_at(160, 1, 0, STATE_SLEEPING, IDLE), wakeup_at(170, 1, 0, 1),
		       loss_at(175, 1, 1000), switch_at(2000, 1, IDLE, STATE_RUNNABLE, 0)),
		(struct sched_report_options){ .to_ns = UINT64_MAX });
	const json_t *latency = json_object_get(report, "wakeup_latency");
	assert_int_equal(field_count(latency, "count"), 1);
	const json_t *worst = json_array_get(json_object_get(latency, "worst"), 0);
	assert_int_equal(field_count(worst, "ns"), 35);
	assert_int_equal(field_count(worst, "time_ns"), 10);
	assert_int_equal(field_count(json_object_get(worst, "waker"), "tid"), 101);
	const json_t *row = row_of(json_object_get(report, "threads"), 100);
	assert_int_equal(field_count(row, "preempted_ns"), 100);
	assert_int_equal(field_count(row, "wakeup_wait_ns"), 35 + 5);
	assert_int_equal(field_count(json_array_get(json_object_get(report, "wakers"), 0), "count"),
			 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(first_event_decides_the_past),
		cmocka_unit_test(wakeups_alone_decide_nothing),
		cmocka_unit_test(needless_wakeups_invent_no_wait),
		cmocka_unit_test(missing_switches_leave_unknown_time),
		cmocka_unit_test(a_loss_spares_only_those_running_elsewhere),
		cmocka_unit_test(a_record_may_state_where_it_begins),
		cmocka_unit_test(spans_cover_all_time_and_never_lie),
		cmocka_unit_test(a_range_is_reported_as_it_was),
		cmocka_unit_test(the_fast_path_gives_the_same_report),
		cmocka_unit_test(latency_runs_from_the_first_wakeup_to_the_cpu),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
