// Any order of scheduler events: the spans of each thread and CPU must still cover all time.
#include "fuzz.h"

#include <stdlib.h>

#include "analysis/state_totals.h"

enum {
	THREADS = 4,
	CPUS = 3,
};

static uint64_t thread_ns[THREADS], cpu_ns[CPUS];

static void follow(uint64_t *reached_ns, uint64_t from_ns, uint64_t to_ns)
{
	if (from_ns != *reached_ns || to_ns < from_ns)
		abort();
	*reached_ns = to_ns;
}

static void thread_span(struct states_listener *listener, const struct state_span *span)
{
	follow(&thread_ns[span->thread], span->from_ns, span->to_ns);
}

static void cpu_span(struct states_listener *listener, const struct cpu_span *span)
{
	follow(&cpu_ns[span->cpu], span->from_ns, span->to_ns);
}

static struct event event_of(const uint8_t bytes[4], uint64_t time_ns)
{
	static const uint8_t kinds[] = { EVENT_SWITCH, EVENT_WAKEUP, EVENT_MIGRATION, EVENT_GAP };
	struct event event = {
		.time_ns = time_ns,
		.kind = kinds[bytes[0] % 4],
		.cpu = bytes[0] / 4 % 4 < CPUS ? bytes[0] / 4 % 4 : NO_CPU,
		.thread = bytes[1] % 5 < THREADS ? bytes[1] % 5 : NO_THREAD,
		.id = bytes[1] / 5 % 5 < THREADS ? bytes[1] / 5 % 5 : NO_THREAD,
		.flags = bytes[2],
		.sched = { bytes[3] % 8, .other_cpu = bytes[3] / 8 % CPUS },
	};
	if (event.kind == EVENT_GAP) {
		event.id = bytes[2] & 2 ? GAP_UNRECORDED : GAP_LOST_SCHED;
		event.duration_ns = bytes[3];
	}
	return event;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	memset(thread_ns, 0, sizeof(thread_ns));
	memset(cpu_ns, 0, sizeof(cpu_ns));
	struct states_listener listener = {
		thread_span, cpu_span, state_totals_new((struct sched_range){ 0, UINT64_MAX })
	};
	struct states *states = states_new(&listener);
	uint64_t time_ns = 0;
	for (size_t at = 0; at + 4 <= size; at += 4) {
		time_ns += data[at] / 16;
		struct event event = event_of(data + at, time_ns);
		states_feed(states, &event, 1);
	}
	states_finish(states, time_ns);
	struct cpu_load_totals totals = cpu_load_finish(listener.totals->load, time_ns);
	if (totals.wall_ns > time_ns || totals.idle_ns > CPUS * time_ns ||
	    totals.per_thread_ns > THREADS * time_ns)
		abort();
	state_totals_free(listener.totals);
	states_free(states);
	return 0;
}
