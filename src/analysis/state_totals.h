// The sums over a range of what each thread and each CPU was doing. The frequent steps are inline,
// so that a caller who knows a span's state is left with only the lines for that state.
#pragma once

#include "analysis/cpu_load.h"
#include "analysis/wakeups.h"

enum figure {
	FIGURE_RUN,
	FIGURE_WAIT,
	FIGURE_SLEEP,
	FIGURE_UNKNOWN,
	FIGURE_WAKEUPS,
	FIGURE_MIGRATIONS,
	FIGURE_PREEMPTIONS,
	FIGURE_PREEMPTED, // This and the next are the parts of the wait.
	FIGURE_WAKEUP_WAIT,
	FIGURE_UNINTERRUPTIBLE, // This and the next two are parts of the sleep.
	FIGURE_STOPPED,
	FIGURE_ABSENT,
	FIGURE_COUNT,
};

struct thread_totals {
	uint64_t figures[FIGURE_COUNT];
	GArray *cpus; // uint16_t: those that it ran on, in order. May be NULL.
	struct latencies *latencies; // NULL before the first.
	uint64_t *waker_count; // Of the wakeups by `waker`, the last one; NULL before the first.
	uint32_t waker;
	uint16_t cpu, ran_on; // The last of each, plus one.
};

struct cpu_totals {
	uint64_t use_ns[CPU_BUSY + 1];
	uint64_t wait_ns;
};

struct state_totals {
	struct sched_range range;
	struct thread_totals *threads;
	size_t thread_count;
	struct wakeups *wakeups;
	struct cpu_load *load;
	struct cpu_totals cpus[NO_CPU + 1];
};

struct state_totals *state_totals_new(struct sched_range range);
void state_totals_free(struct state_totals *totals);

// Makes room for that many threads, which must come before their spans.
void state_totals_reserve(struct state_totals *totals, size_t thread_count);

// The rare parts of what follows.
__attribute__((cold)) void thread_totals_add_cpu(struct thread_totals *thread, uint16_t cpu);
__attribute__((cold)) void state_totals_add_latency(struct state_totals *totals,
						    struct latency latency);
__attribute__((cold)) void state_totals_set_waker(struct state_totals *totals, uint32_t woken,
						  uint32_t waker);

// `range` is that of the totals, given apart so that it can be a constant.
static inline void state_totals_add_thread(struct state_totals *totals, struct sched_range range,
					   const struct state_span *span)
{
	struct thread_totals *thread = &totals->threads[span->thread];
	uint64_t *figures = thread->figures;
	uint64_t ns = sched_range_overlap(range, span->from_ns, span->to_ns);
	bool ends_here = sched_range_has(range, span->to_ns);

	uint16_t cpu = span->state == STATE_DEAD ? 0 : span->cpu + 1;
	if (G_UNLIKELY(cpu != thread->cpu)) {
		figures[FIGURE_MIGRATIONS] +=
			cpu && thread->cpu && sched_range_has(range, span->from_ns);
		thread->cpu = cpu;
	}

	if (span->state == STATE_RUNNING) {
		figures[FIGURE_RUN] += ns;
		figures[FIGURE_PREEMPTIONS] += ends_here & (span->next == STATE_RUNNABLE);
		if (G_UNLIKELY(cpu != thread->ran_on) && ns)
			thread_totals_add_cpu(thread, span->cpu);
	} else if (span->state == STATE_RUNNABLE) {
		figures[FIGURE_WAIT] += ns;
		figures[span->woken ? FIGURE_WAKEUP_WAIT : FIGURE_PREEMPTED] += ns;
		totals->cpus[span->cpu].wait_ns += ns;
		uint64_t latency_ns = span->to_ns - span->ready_ns;
		if (span->woken && span->next == STATE_RUNNING && ends_here &&
		    !(G_LIKELY(thread->latencies) &&
		      latencies_add_quickly(thread->latencies, latency_ns)))
			state_totals_add_latency(
				totals, (struct latency){ latency_ns, span->ready_ns, span->thread,
							  span->by, span->cpu });
	} else if (span->state == STATE_UNKNOWN) {
		figures[FIGURE_UNKNOWN] += ns;
	} else {
		figures[FIGURE_SLEEP] += ns;
		if (span->state != STATE_SLEEPING)
			figures[FIGURE_UNINTERRUPTIBLE + span->state - STATE_UNINTERRUPTIBLE] += ns;
		figures[FIGURE_WAKEUPS] +=
			ends_here && (span->woken || span->next == STATE_RUNNING);
		if (!span->woken || !ends_here)
			return;
		if (G_UNLIKELY(!thread->waker_count || thread->waker != span->by))
			state_totals_set_waker(totals, span->thread, span->by);
		++*thread->waker_count;
	}
}

static inline void state_totals_add_cpu(struct state_totals *totals, struct sched_range range,
					const struct cpu_span *span)
{
	totals->cpus[span->cpu].use_ns[span->use] +=
		sched_range_overlap(range, span->from_ns, span->to_ns);
}
