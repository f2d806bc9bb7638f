// Nearly every event wakes a sleeper, or gives a CPU from the thread that has it to one in its
// queue. These add to the totals what states.c would, but as all states are known beforehand,
// little is left to do. Fields of a span that no total depends on are not kept up.
#include "analysis/state_slots.h"

enum {
	PREFETCH_EVENTS = 32 // They were written on another core.
};

struct step {
	const struct event *event;
	struct thread_slot *threads;
	size_t thread_count;
	struct state_totals *totals;
	struct sched_range range;
	struct cpu_change *change; // To be filled in.
	uint64_t ticket;
};

// Ends the thread's open span, which was in `state`.
static inline void change_state(struct step step, uint32_t id, enum thread_state state,
				enum thread_state next)
{
	struct state_span *open = &step.threads[id].span;
	bool is_wakeup = state_is_asleep(state);
	struct state_span span = { .from_ns = open->from_ns,
				   .to_ns = step.event->time_ns,
				   .ready_ns = open->ready_ns,
				   .thread = id,
				   .by = is_wakeup ? step.event->id : open->by,
				   .cpu = open->cpu,
				   .state = state,
				   .next = next,
				   .woken = is_wakeup || open->woken };
	open->from_ns = span.to_ns;
	open->state = next;
	state_totals_add_thread(step.totals, step.range, &span);
}

static inline bool can_come_in(struct step step, uint32_t id)
{
	return id < step.thread_count && step.threads[id].span.state == STATE_RUNNABLE &&
	       step.threads[id].span.cpu == step.event->cpu && !step.threads[id].unsure;
}

static inline bool take_switch(struct step step, struct cpu_slot *cpu)
{
	const struct event *event = step.event;
	uint32_t out = event->thread, in = event->id;
	enum thread_state state = event->sched.state;
	if (G_UNLIKELY(cpu->unresolved || cpu->span.thread != out || state < STATE_RUNNABLE ||
		       state > STATE_DEAD))
		return false;
	if (G_UNLIKELY(out != NO_THREAD && step.threads[out].span.state != STATE_RUNNING))
		return false;
	if (G_UNLIKELY(in != NO_THREAD && !can_come_in(step, in)))
		return false;

	struct cpu_span turn = { cpu->span.from_ns, event->time_ns, out, event->cpu,
				 cpu->span.use };
	*step.change = (struct cpu_change){ event->time_ns, 0, event->cpu, CPU_IDLE };
	cpu->span.from_ns = event->time_ns;
	cpu->span.thread = in;
	cpu->span.use = CPU_IDLE;
	cpu->ticket = step.ticket;
	state_totals_add_cpu(step.totals, step.range, &turn);
	if (out != NO_THREAD) {
		step.change->waiting = state == STATE_RUNNABLE;
		step.threads[out].span.priority = event->sched.priority;
		step.threads[out].ticket = step.ticket;
		change_state(step, out, STATE_RUNNING, state);
	}
	if (in != NO_THREAD) {
		step.change->waiting--;
		step.change->use = cpu->span.use = CPU_BUSY;
		step.threads[in].span.priority = event->sched.next_priority;
		change_state(step, in, STATE_RUNNABLE, STATE_RUNNING);
		step.threads[in].span.woken = false;
	}
	return true;
}

static inline bool take_wakeup(struct step step)
{
	const struct event *event = step.event;
	if (G_UNLIKELY(event->thread >= step.thread_count))
		return false;
	struct thread_slot *thread = &step.threads[event->thread];
	*step.change = (struct cpu_change){ event->time_ns, 0, event->cpu, CPU_LOAD_SAME_USE };
	if (G_UNLIKELY(thread->span.state != STATE_SLEEPING))
		return thread->span.state == STATE_RUNNING || thread->span.state == STATE_RUNNABLE;
	step.change->waiting = 1;
	thread->ticket = step.ticket;
	change_state(step, event->thread, STATE_SLEEPING, STATE_RUNNABLE);
	thread->span.ready_ns = event->time_ns;
	thread->span.by = event->id;
	thread->span.cpu = event->cpu;
	thread->span.priority = event->sched.priority;
	thread->span.woken = true;
	return true;
}

static inline size_t take_events(struct states *states, struct sched_range range,
				 const struct event *events, size_t count)
{
	size_t room;
	struct step step = { events,
			     states->threads,
			     states->thread_count,
			     states->listener->totals,
			     range,
			     cpu_load_room(states->load, &room),
			     states->load->newest + 1 };
	uint64_t now_ns = states->now_ns;
	for (const struct event *end = events + MIN(count, room); step.event < end;
	     step.event++, step.change++, step.ticket++) {
		const struct event *event = step.event;
		__builtin_prefetch(event + PREFETCH_EVENTS);
		if (G_UNLIKELY(event->flags || event->time_ns < now_ns ||
			       event->cpu >= states->cpu_count))
			break;
		if (event->kind == EVENT_SWITCH ? !take_switch(step, &states->cpus[event->cpu]) :
						  event->kind != EVENT_WAKEUP || !take_wakeup(step))
			break;
		now_ns = event->time_ns;
	}
	states->now_ns = now_ns;
	states->load->newest = step.ticket - 1;
	return step.event - events;
}

__attribute__((flatten)) size_t states_take_usual(struct states *states, const struct event *events,
						  size_t count)
{
	struct sched_range range = states->listener->totals->range;
	if (events->flags || states->now_ns < states->whole_from_ns)
		return 0;
	if (!range.from_ns && range.to_ns == UINT64_MAX)
		return take_events(states, (struct sched_range){ 0, UINT64_MAX }, events, count);
	return take_events(states, range, events, count);
}
