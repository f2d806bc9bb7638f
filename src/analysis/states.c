// Each thread and CPU has one open span. An event closes some and opens the next.
//
// While any CPU loses events, a thread that is not running elsewhere may be running there, so only
// running is trusted then. After the loss, and at the start, a wakeup shows that its thread had
// been asleep, and a switch shows who had been on its CPU. A switch that names another thread than
// the last one let in means that some are missing, at times that nothing tells.
#include "analysis/state_slots.h"

struct states *states_new(struct states_listener *listener)
{
	struct states *states = g_new0(struct states, 1);
	states->listener = listener;
	states->load = listener->totals ? listener->totals->load : NULL;
	states->known = g_array_new(false, false, sizeof(uint32_t));
	return states;
}

void states_free(struct states *states)
{
	if (!states)
		return;
	g_array_unref(states->known);
	g_free(states->threads);
	g_free(states->cpus);
	g_free(states);
}

static struct state_span unknown_span(uint32_t thread)
{
	return (struct state_span){ .thread = thread, .by = NO_THREAD, .cpu = NO_CPU };
}

static G_GNUC_NO_INLINE void grow_threads(struct states *states, uint32_t id)
{
	size_t count = MAX((size_t)id + 1, states->thread_count * 2);
	states->threads = g_renew(struct thread_slot, states->threads, count);
	for (size_t i = states->thread_count; i < count; i++)
		states->threads[i] = (struct thread_slot){ .span = unknown_span(i) };
	states->thread_count = count;
	if (states->listener->totals)
		state_totals_reserve(states->listener->totals, count);
}

static inline struct thread_slot *thread_of(struct states *states, uint32_t id)
{
	if (G_UNLIKELY(id >= states->thread_count))
		grow_threads(states, id);
	states->threads[id].seen = true;
	return &states->threads[id];
}

static G_GNUC_NO_INLINE void add_cpu(struct states *states, uint16_t id)
{
	if (id >= states->cpu_count) {
		states->cpus = g_renew(struct cpu_slot, states->cpus, id + 1);
		for (; states->cpu_count <= id; states->cpu_count++)
			states->cpus[states->cpu_count] = (struct cpu_slot){ .unresolved = true };
	}
	states->cpus[id] = (struct cpu_slot){ .span = { .thread = NO_THREAD, .cpu = id },
					      .whole_from_ns = states->all_whole_from_ns,
					      .unresolved = true,
					      .seen = true };
	if (states->load && states->all_whole_from_ns)
		states->cpus[id].ticket =
			cpu_load_change(states->load, states->now_ns, id, CPU_UNKNOWN, 0);
}

static inline struct cpu_slot *cpu_of(struct states *states, uint16_t id)
{
	if (G_UNLIKELY(id >= states->cpu_count || !states->cpus[id].seen))
		add_cpu(states, id);
	return &states->cpus[id];
}

static inline void report_thread(struct states *states, const struct state_span *span)
{
	struct state_totals *totals = states->listener->totals;
	if (totals)
		state_totals_add_thread(totals, totals->range, span);
	if (states->listener->thread_span)
		states->listener->thread_span(states->listener, span);
}

// Reports as unknown what lies before `known_ns` in an open span, which then starts there.
static void skip_unknown(struct states *states, struct state_span *span, uint64_t known_ns,
			 enum thread_state state)
{
	if (known_ns > span->from_ns) {
		struct state_span before = unknown_span(span->thread);
		before.from_ns = span->from_ns;
		before.to_ns = span->from_ns = known_ns;
		before.next = state;
		report_thread(states, &before);
	}
	span->state = state;
}

// The first wakeup was a true one.
static G_GNUC_NO_INLINE void settle(struct states *states, struct thread_slot *thread)
{
	struct state_span before = thread->span;
	before.from_ns = thread->unsure_from_ns;
	before.to_ns = thread->span.from_ns;
	before.state = STATE_SLEEPING;
	before.next = STATE_RUNNABLE;
	thread->unsure = false;
	report_thread(states, &before);
}

static inline bool is_queued(const struct states *states, const struct state_span *span)
{
	return span->state == STATE_RUNNABLE && states->load && span->cpu != NO_CPU;
}

// Whatever the open span was taken for, it is unknown.
static void doubt_thread(struct states *states, struct thread_slot *thread)
{
	if (thread->unsure)
		settle(states, thread);
	if (is_queued(states, &thread->span))
		cpu_load_revise(states->load, thread->ticket, thread->span.cpu, CPU_LOAD_SAME_USE,
				-1);
	thread->span.state = STATE_UNKNOWN;
	thread->span.by = NO_THREAD;
	thread->span.woken = false;
}

static inline void open_span(struct states *states, struct thread_slot *thread,
			     enum thread_state state, uint16_t cpu)
{
	struct state_span *span = &thread->span;
	span->from_ns = states->now_ns;
	span->state = state;
	span->cpu = cpu;
	if (is_queued(states, span))
		thread->ticket =
			cpu_load_change(states->load, states->now_ns, cpu, CPU_LOAD_SAME_USE, 1);
	if (G_UNLIKELY(!thread->listed) && state != STATE_UNKNOWN) {
		thread->listed = true;
		g_array_append_val(states->known, span->thread);
	}
}

static inline void close_span(struct states *states, struct thread_slot *thread,
			      enum thread_state next)
{
	struct state_span *span = &thread->span;
	if (G_UNLIKELY(thread->unsure))
		settle(states, thread);
	if (is_queued(states, span))
		cpu_load_change(states->load, states->now_ns, span->cpu, CPU_LOAD_SAME_USE, -1);
	span->to_ns = states->now_ns;
	span->next = next;
	report_thread(states, span);
}

static inline void enter(struct states *states, struct thread_slot *thread, enum thread_state state,
			 uint16_t cpu, uint32_t by, bool woken)
{
	if (G_UNLIKELY(states->now_ns < states->whole_from_ns) && state != STATE_RUNNING &&
	    state != STATE_DEAD)
		state = STATE_UNKNOWN;
	close_span(states, thread, state);
	open_span(states, thread, state, cpu);
	thread->span.ready_ns = states->now_ns;
	thread->span.by = state == STATE_RUNNABLE ? by : NO_THREAD;
	thread->span.woken = state == STATE_RUNNABLE && woken;
}

static inline void close_cpu(struct states *states, struct cpu_slot *cpu, uint64_t time_ns)
{
	cpu->span.to_ns = time_ns;
	struct state_totals *totals = states->listener->totals;
	if (totals)
		state_totals_add_cpu(totals, totals->range, &cpu->span);
	if (states->listener->cpu_span)
		states->listener->cpu_span(states->listener, &cpu->span);
	cpu->span.from_ns = time_ns;
}

static inline void occupy(struct states *states, struct cpu_slot *cpu, enum cpu_use use,
			  uint32_t thread)
{
	close_cpu(states, cpu, states->now_ns);
	if (states->load)
		cpu->ticket = cpu_load_change(states->load, states->now_ns, cpu->span.cpu, use, 0);
	cpu->span.use = use;
	cpu->span.thread = thread;
	cpu->unresolved = false;
}

static void revise_cpu(struct states *states, struct cpu_slot *cpu, enum cpu_use use,
		       uint32_t thread)
{
	cpu->span.use = use;
	cpu->span.thread = thread;
	if (states->load)
		cpu_load_revise(states->load, cpu->ticket, cpu->span.cpu, use, 0);
}

// The CPU's open span ended at some time that was not recorded, and any thread in its queue may
// have had a turn since.
static void doubt_cpu(struct states *states, struct cpu_slot *cpu)
{
	for (size_t i = 0; i < states->known->len; i++) {
		struct thread_slot *thread =
			&states->threads[g_array_index(states->known, uint32_t, i)];
		if (thread->span.state == STATE_RUNNABLE && thread->span.cpu == cpu->span.cpu)
			doubt_thread(states, thread);
	}
	if (cpu->span.thread != NO_THREAD)
		doubt_thread(states, &states->threads[cpu->span.thread]);
	revise_cpu(states, cpu, CPU_UNKNOWN, NO_THREAD);
}

// The thread turns up where it could not be.
static G_GNUC_NO_INLINE void doubt_whereabouts(struct states *states, struct thread_slot *thread)
{
	if (thread->span.state == STATE_RUNNING)
		doubt_cpu(states, &states->cpus[thread->span.cpu]);
	else
		doubt_thread(states, thread);
}

static inline enum cpu_use use_by(const struct event *event, uint32_t thread)
{
	if (thread != NO_THREAD)
		return CPU_BUSY;
	return event->flags & EVENT_PARTIAL ? CPU_UNKNOWN : CPU_IDLE;
}

// The first switch on a CPU tells who was there, unless the thread has been seen elsewhere since.
static void resolve(struct states *states, struct cpu_slot *cpu, const struct event *event)
{
	uint64_t from_ns = MIN(cpu->whole_from_ns, states->now_ns);
	if (event->thread != NO_THREAD) {
		struct thread_slot *thread = thread_of(states, event->thread);
		if (thread->unsure && thread->span.cpu == event->cpu) {
			thread->unsure = false;
			doubt_thread(states, thread);
			thread->span.from_ns = thread->unsure_from_ns;
		}
		if (thread->span.state != STATE_UNKNOWN || thread->span.from_ns > from_ns) {
			doubt_whereabouts(states, thread);
			return;
		}
		thread->span.cpu = event->cpu;
		skip_unknown(states, &thread->span, from_ns, STATE_RUNNING);
	}
	if (from_ns > cpu->span.from_ns)
		close_cpu(states, cpu, from_ns);
	// The run queues know of the end of a loss only if it stopped the whole record.
	if (cpu->whole_from_ns > states->all_whole_from_ns && states->load)
		cpu->ticket =
			cpu_load_change(states->load, states->now_ns, event->cpu, CPU_UNKNOWN, 0);
	revise_cpu(states, cpu, use_by(event, event->thread), event->thread);
}

static void count_broken_link(struct states *states)
{
	const struct state_totals *totals = states->listener->totals;
	states->broken_links += !totals || sched_range_has(totals->range, states->now_ns);
}

static G_GNUC_NO_INLINE void mend(struct states *states, struct cpu_slot *cpu,
				  const struct event *event)
{
	if (event->flags & EVENT_INFERRED) {
		if (event->id != NO_THREAD && cpu->span.thread != NO_THREAD)
			doubt_cpu(states, cpu);
	} else if (cpu->unresolved && !(event->flags & EVENT_BROKEN_LINK)) {
		resolve(states, cpu, event);
		return;
	} else {
		count_broken_link(states);
		doubt_cpu(states, cpu);
	}
	if (event->thread != NO_THREAD)
		doubt_whereabouts(states, thread_of(states, event->thread));
}

static inline void take_switch(struct states *states, const struct event *event)
{
	struct cpu_slot *cpu = cpu_of(states, event->cpu);
	states->has_switches = true;
	if (G_UNLIKELY(cpu->unresolved || cpu->span.thread != event->thread ||
		       event->flags & (EVENT_INFERRED | EVENT_BROKEN_LINK)))
		mend(states, cpu, event);
	if (event->thread != NO_THREAD) {
		struct thread_slot *thread = thread_of(states, event->thread);
		enum thread_state state = MIN(event->sched.state, STATE_DEAD);
		thread->span.priority = event->sched.priority;
		enter(states, thread, state == STATE_RUNNING ? STATE_RUNNABLE : state, event->cpu,
		      event->id, false);
	}
	if (G_UNLIKELY(switch_states_thread(event)))
		return;
	if (event->id != NO_THREAD) {
		struct thread_slot *thread = thread_of(states, event->id);
		if (G_UNLIKELY(thread->span.state == STATE_RUNNING)) {
			count_broken_link(states);
			doubt_whereabouts(states, thread);
		}
		enter(states, thread, STATE_RUNNING, event->cpu, NO_THREAD, false);
		thread->span.priority = event->sched.next_priority;
	}
	occupy(states, cpu, use_by(event, event->id), event->id);
}

// Returns whether the wakeup is dealt with.
static G_GNUC_NO_INLINE bool wake_unknown(struct states *states, struct thread_slot *thread,
					  const struct event *event)
{
	struct state_span *span = &thread->span;
	if (event->flags & EVENT_NEW_THREAD) {
		// An id that was in use before may have stayed so for any part of the time.
		if (!span->from_ns)
			span->state = STATE_DEAD;
		else
			skip_unknown(states, span, states->now_ns, STATE_DEAD);
		return false;
	}
	// After a broken link the thread's own past is in doubt, though no loss was counted.
	if (states->now_ns < states->whole_from_ns || span->from_ns > states->whole_from_ns) {
		skip_unknown(states, span, states->now_ns, STATE_SLEEPING);
		return false;
	}
	skip_unknown(states, span, states->whole_from_ns, STATE_SLEEPING);
	if (event->cpu == NO_CPU || !cpu_of(states, event->cpu)->unresolved)
		return false;
	thread->unsure = true;
	thread->unsure_from_ns = span->from_ns;
	open_span(states, thread, STATE_RUNNABLE, event->cpu);
	span->ready_ns = states->now_ns;
	span->by = event->id;
	span->woken = true;
	return true;
}

static inline void take_wakeup(struct states *states, const struct event *event)
{
	struct thread_slot *thread = thread_of(states, event->thread);
	struct state_span *span = &thread->span;
	states->woke_twice |= span->state == STATE_RUNNABLE;
	if (span->state == STATE_RUNNING || span->state == STATE_RUNNABLE)
		return; // It had not yet gone to sleep, or this is not the first wakeup.
	span->priority = event->sched.priority;
	if (G_UNLIKELY(event->flags & EVENT_INFERRED)) {
		enter(states, thread, STATE_RUNNABLE, event->cpu, event->id, true);
		span->ready_ns -= MIN(event->waited_ns, span->ready_ns);
		return;
	}
	if (G_UNLIKELY(span->state == STATE_UNKNOWN) && wake_unknown(states, thread, event))
		return;
	if (span->state == STATE_DEAD)
		span->cpu = NO_CPU; // Being born is no migration.
	span->by = event->id;
	span->woken = true;
	// A partial record sees a birth only from the parent's CPU.
	enter(states, thread, STATE_RUNNABLE, event->flags & EVENT_PARTIAL ? NO_CPU : event->cpu,
	      event->id, true);
}

// Without switches, a thread that was woken may have run and slept any number of times.
static void doubt_wakeup(struct states *states, struct thread_slot *thread)
{
	if (thread->unsure)
		thread->span.from_ns = thread->unsure_from_ns;
	thread->unsure = false;
	doubt_thread(states, thread);
}

// A sleeper's move shows in the CPU of its next span.
static void take_migration(struct states *states, const struct event *event)
{
	struct thread_slot *thread = thread_of(states, event->thread);
	if (!states->has_switches && states->woke_twice)
		doubt_wakeup(states, thread);
	if (thread->span.cpu == NO_CPU && thread->span.state != STATE_RUNNABLE)
		thread->span.cpu = event->sched.other_cpu;
	if (thread->span.state == STATE_RUNNABLE && thread->span.cpu != event->cpu) {
		close_span(states, thread, STATE_RUNNABLE);
		open_span(states, thread, STATE_RUNNABLE, event->cpu);
	}
}

static void lose_cpu(struct states *states, struct cpu_slot *cpu, uint64_t until_ns)
{
	if (cpu->span.thread != NO_THREAD)
		enter(states, &states->threads[cpu->span.thread], STATE_UNKNOWN, cpu->span.cpu,
		      NO_THREAD, false);
	occupy(states, cpu, CPU_UNKNOWN, NO_THREAD);
	cpu->unresolved = true;
	cpu->whole_from_ns = MAX(cpu->whole_from_ns, until_ns);
}

static G_GNUC_NO_INLINE void take_loss(struct states *states, const struct event *event)
{
	uint64_t until_ns = event->time_ns + MIN(event->duration_ns, UINT64_MAX - event->time_ns);
	until_ns = MAX(until_ns, states->now_ns);
	bool all = event->id == GAP_UNRECORDED || event->cpu == NO_CPU;
	states->whole_from_ns = MAX(states->whole_from_ns, until_ns);
	if (!all)
		lose_cpu(states, cpu_of(states, event->cpu), until_ns);
	for (size_t i = 0; all && i < states->cpu_count; i++)
		if (states->cpus[i].seen)
			lose_cpu(states, &states->cpus[i], until_ns);

	size_t kept = 0;
	for (size_t i = 0; i < states->known->len; i++) {
		uint32_t id = g_array_index(states->known, uint32_t, i);
		struct thread_slot *thread = &states->threads[id];
		enum thread_state state = thread->span.state;
		thread->listed = state == STATE_RUNNING;
		if (state == STATE_RUNNING)
			g_array_index(states->known, uint32_t, kept++) = id;
		else if (state != STATE_UNKNOWN && state != STATE_DEAD)
			enter(states, thread, STATE_UNKNOWN, thread->span.cpu, NO_THREAD, false);
	}
	g_array_set_size(states->known, kept);

	if (!all)
		return;
	states->all_whole_from_ns = MAX(states->all_whole_from_ns, until_ns);
	for (size_t i = 0; states->load && i < states->cpu_count; i++)
		if (states->cpus[i].seen)
			states->cpus[i].ticket =
				cpu_load_change(states->load, until_ns, i, CPU_UNKNOWN, 0);
}

static G_GNUC_NO_INLINE void take_event(struct states *states, const struct event *event)
{
	if (event->kind == EVENT_SWITCH && event->cpu != NO_CPU) {
		states->now_ns = MAX(states->now_ns, event->time_ns);
		take_switch(states, event);
	} else if (event->kind == EVENT_WAKEUP && event->thread != NO_THREAD) {
		states->now_ns = MAX(states->now_ns, event->time_ns);
		take_wakeup(states, event);
	} else if (event->kind == EVENT_MIGRATION && event->thread != NO_THREAD) {
		states->now_ns = MAX(states->now_ns, event->time_ns);
		take_migration(states, event);
	} else if (event->kind == EVENT_GAP &&
		   (event->id == GAP_LOST_SCHED || event->id == GAP_UNRECORDED)) {
		states->now_ns = MAX(states->now_ns, event->time_ns);
		take_loss(states, event);
	}
}

void states_feed(struct states *states, const struct event *events, size_t count)
{
	const struct states_listener *listener = states->listener;
	bool sums_only = listener->totals && !listener->thread_span && !listener->cpu_span;
	for (size_t i = 0; i < count; i++) {
		if (sums_only)
			i += states_take_usual(states, events + i, count - i);
		if (i < count)
			take_event(states, &events[i]);
	}
}

void states_finish(struct states *states, uint64_t end_ns)
{
	states->now_ns = MAX(states->now_ns, end_ns);
	for (size_t i = 0; i < states->cpu_count; i++)
		if (states->cpus[i].seen)
			close_cpu(states, &states->cpus[i], states->now_ns);
	for (size_t i = 0; i < states->thread_count; i++) {
		if (!states->has_switches)
			doubt_wakeup(states, &states->threads[i]);
		if (states->threads[i].seen)
			close_span(states, &states->threads[i], STATE_UNKNOWN);
	}
}

struct state_span states_current(const struct states *states, uint32_t thread)
{
	return thread < states->thread_count ? states->threads[thread].span : unknown_span(thread);
}

bool states_has_thread(const struct states *states, uint32_t thread)
{
	return thread < states->thread_count && states->threads[thread].seen;
}

bool states_has_cpu(const struct states *states, uint16_t cpu)
{
	return cpu < states->cpu_count && states->cpus[cpu].seen;
}

uint64_t states_broken_links(const struct states *states)
{
	return states->broken_links;
}
