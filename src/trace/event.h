// The one model that every source and reader produces, and every writer and analysis consumes.
//
// Order: the spans, samples and gaps of one thread come in time order. Switches, wakeups and
// migrations come in time order among themselves. Nothing else is promised: one thread may come
// whole before another, and the scheduler before or after both. Every begin gets its end.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NO_THREAD UINT32_MAX // Also the idle task, in a switch.
#define NO_CPU UINT16_MAX

enum event_kind {
	EVENT_BEGIN, // `id` is a function.
	EVENT_END, // Closes the thread's innermost span; `id` is that span's function.
	EVENT_SAMPLE, // `id` is a stack, which stands for `weight_ns`.
	EVENT_SWITCH, // On `cpu`, `thread` leaves in `sched.state` and thread `id` comes in.
	EVENT_WAKEUP, // `thread` becomes runnable on `cpu`, woken by thread `id` (or NO_THREAD).
	EVENT_MIGRATION, // `thread` moves from `sched.other_cpu` to `cpu`.
	EVENT_INSTANT, // `id` is a name; it has `args`. `thread` and `cpu` may be absent.
	EVENT_COUNTER, // The counter named `id`, of `thread`, `cpu` or neither, becomes `value`.
	EVENT_GAP, // For `duration_ns` from now, what `id` (enum gap_kind) says happened.
};

enum event_flag {
	// The moment was not seen, and the time is a bound: a call that began before the record
	// does (it lasted "at least" this long), or whose exit was skipped or has no probe.
	EVENT_INFERRED = 1 << 0,
	// The order is exact, but the time is spread between two readings of the clock.
	EVENT_ESTIMATED = 1 << 1,
	// An end: the call was still in progress where the record stops.
	EVENT_UNFINISHED = 1 << 2,
	// An end that only suspends a coroutine's frame, or the begin that resumes it: no new call.
	EVENT_CONTINUED = 1 << 3,
	// A sample of a thread that was not on a CPU.
	EVENT_OFF_CPU = 1 << 4,
	// A wakeup that is a thread's first.
	EVENT_NEW_THREAD = 1 << 5,
	// A switch from a record of chosen threads only: NO_THREAD is somebody else, not idle.
	EVENT_PARTIAL = 1 << 6,
	// Such a switch, which contradicted one that has been left out: some are missing before it.
	EVENT_BROKEN_LINK = 1 << 7,
};

enum thread_state {
	STATE_UNKNOWN,
	STATE_RUNNING,
	STATE_RUNNABLE, // Preempted, or woken and not yet running.
	STATE_SLEEPING,
	STATE_UNINTERRUPTIBLE,
	STATE_STOPPED,
	STATE_DEAD,
};

enum gap_kind {
	GAP_LOST_CALLS, // Of `thread`. The three losses count in `lost`, 0 if unknown.
	GAP_LOST_SAMPLES,
	GAP_LOST_SCHED, // Of `cpu`, or of all if NO_CPU. It keeps the scheduler events' order.
	GAP_DECODE_ERROR, // Of `thread`.
	GAP_TRACER, // rearview held `thread` stopped. In any order.
	GAP_THROTTLED, // The cgroup of `thread`'s process was out of CPU quota. In any order.
	GAP_UNRECORDED, // Between two snapshots, for every thread and CPU. In scheduler order.
};

// Either a number, or text if `text` is not NULL.
struct event_arg {
	const char *name;
	const char *text;
	int64_t number;
};

struct event {
	uint64_t time_ns; // Since the start of the trace.
	uint32_t thread; // An index into the trace's threads.
	uint32_t id;
	uint8_t kind;
	uint8_t flags;
	uint16_t cpu; // Scheduler events, instants, counters and gaps only.
	union {
		uint32_t arg_count; // Instant.
		uint32_t lost; // Gap.
		uint32_t waited_ns; // Inferred wakeup: how long ago the true one was.
		uint32_t depth; // Begin, if ends are left out: the calls that hold it.
	};
	union {
		uint64_t stack_bytes; // Begin: stack in use, from a live recording; else 0.
		uint64_t weight_ns; // Sample.
		uint64_t duration_ns; // Gap.
		double value; // Counter.
		const struct event_arg *args; // Instant: valid only while the sink has the batch.
		struct {
			uint8_t state; // enum thread_state
			int16_t priority; // Of `thread`, as the kernel counts: 120 is normal.
			int16_t next_priority;
			uint16_t other_cpu; // Migration: the origin. Wakeup: the waker's.
		} sched;
	};
};

// An inferred switch is no switch, but says how things stand where a record begins: who has its CPU
// or, as here, the state of a `thread` that does not.
static inline bool switch_states_thread(const struct event *event)
{
	return (event->flags & EVENT_INFERRED) && event->thread != NO_THREAD &&
	       event->id == NO_THREAD;
}
