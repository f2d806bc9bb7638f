#include "formats/fxt_sched_picture.h"

#include "formats/protobuf.h"

// Field numbers of Perfetto's trace.proto.
enum {
	TRACE_PACKET = 1,
	PACKET_FTRACE_EVENTS = 1,
	BUNDLE_CPU = 1,
	BUNDLE_EVENT = 2,
	FTRACE_TIMESTAMP = 1,
	FTRACE_PID = 2,
	FTRACE_SCHED_SWITCH = 4,
	FTRACE_SCHED_WAKING = 20,
	SWITCH_PREVIOUS = 1, // Each task is three fields: name, id, priority.
	SWITCH_STATE = 4,
	SWITCH_NEXT = 5,
	WAKING_TASK = 1,
	WAKING_TARGET_CPU = 5,
};

enum {
	NORMAL_PRIORITY = 120,
	TASK_NAME_BYTES = 256,
	BLOB_FULL = FXT_MOST_BLOB_BYTES - 16 * TASK_NAME_BYTES, // Room for two escaped names.
};

// Besides threads and NO_THREAD, which is idle, a CPU can hold somebody who was not recorded.
#define SOMEBODY (NO_THREAD - 1)
#define IDLE_NAME "swapper"
#define SOMEBODY_NAME "(not recorded)"

struct task {
	uint32_t thread;
	int16_t priority;
};

struct cpu {
	bool seen, somebody_named;
	struct task task;
};

struct shown_name {
	const char *source; // The trace's, from which this was made.
	char *text;
	size_t size;
};

struct sched_picture {
	struct fxt_encoder *encoder;
	GArray *cpus;
	GArray *names; // By thread.
	uint8_t *end; // Of the packets so far.
	uint8_t packets[FXT_MOST_BLOB_BYTES];
};

static void shown_name_clear(void *data)
{
	g_free(((struct shown_name *)data)->text);
}

struct sched_picture *sched_picture_new(struct fxt_encoder *encoder)
{
	struct sched_picture *picture = g_new0(struct sched_picture, 1);
	picture->encoder = encoder;
	picture->end = picture->packets;
	picture->names = g_array_new(false, true, sizeof(struct shown_name));
	g_array_set_clear_func(picture->names, shown_name_clear);
	picture->cpus = g_array_new(false, true, sizeof(struct cpu));
	return picture;
}

void sched_picture_free(struct sched_picture *picture)
{
	if (!picture)
		return;
	g_array_unref(picture->names);
	g_array_unref(picture->cpus);
	g_free(picture);
}

void sched_picture_finish(struct sched_picture *picture)
{
	if (picture->end > picture->packets)
		fxt_put_perfetto_blob(picture->encoder, picture->packets,
				      picture->end - picture->packets);
	picture->end = picture->packets;
}

static struct cpu *cpu_of(struct sched_picture *picture, uint16_t number)
{
	if (number >= picture->cpus->len)
		g_array_set_size(picture->cpus, number + 1);
	return &g_array_index(picture->cpus, struct cpu, number);
}

static uint32_t tid_of(const struct sched_picture *picture, uint32_t thread, uint16_t cpu)
{
	if (thread == SOMEBODY)
		return FXT_OWN_PID + 1 + cpu;
	return thread == NO_THREAD ? 0 : trace_thread(picture->encoder->trace, thread)->tid;
}

static struct shown_name name_of(struct sched_picture *picture, uint32_t thread)
{
	if (thread == SOMEBODY)
		return (struct shown_name){ NULL, SOMEBODY_NAME, strlen(SOMEBODY_NAME) };
	if (thread == NO_THREAD)
		return (struct shown_name){ NULL, IDLE_NAME, strlen(IDLE_NAME) };
	if (thread >= picture->names->len)
		g_array_set_size(picture->names, thread + 1);
	struct shown_name *name = &g_array_index(picture->names, struct shown_name, thread);
	const char *source = trace_thread(picture->encoder->trace, thread)->name;
	if (name->source != source) {
		g_autofree char *start = g_strndup(source, TASK_NAME_BYTES - 1);
		g_free(name->text);
		name->source = source;
		name->text = text_valid(start);
		name->size = strlen(name->text);
	}
	return *name;
}

static void put_number(struct sched_picture *picture, unsigned field, uint64_t value)
{
	picture->end = protobuf_put_number(picture->end, field, value);
}

static void put_task(struct sched_picture *picture, unsigned field, struct task task, uint16_t cpu)
{
	struct shown_name name = name_of(picture, task.thread);
	uint8_t *at = protobuf_put_begin(picture->end, field);
	at = protobuf_put_end(at, mempcpy(at, name.text, name.size));
	at = protobuf_put_number(at, field + 1, tid_of(picture, task.thread, cpu));
	picture->end = protobuf_put_number(at, field + 2, (int64_t)task.priority);
}

// The nested messages around one event's fields, outermost first.
struct envelope {
	uint8_t *begins[4];
};

static struct envelope envelope_open(struct sched_picture *picture, unsigned field, uint16_t cpu,
				     uint64_t time_ns, uint32_t running)
{
	struct envelope envelope;
	uint8_t *at = envelope.begins[0] = protobuf_put_begin(picture->end, TRACE_PACKET);
	at = envelope.begins[1] = protobuf_put_begin(at, PACKET_FTRACE_EVENTS);
	at = protobuf_put_number(at, BUNDLE_CPU, cpu);
	at = envelope.begins[2] = protobuf_put_begin(at, BUNDLE_EVENT);
	at = protobuf_put_number(at, FTRACE_TIMESTAMP, time_ns);
	at = protobuf_put_number(at, FTRACE_PID, tid_of(picture, running, cpu));
	picture->end = envelope.begins[3] = protobuf_put_begin(at, field);
	return envelope;
}

static void envelope_close(struct sched_picture *picture, const struct envelope *envelope)
{
	uint8_t *end = picture->end;
	for (size_t i = G_N_ELEMENTS(envelope->begins); i-- > 0;)
		end = protobuf_put_end(envelope->begins[i], end);
	picture->end = end;
	if (end - picture->packets >= BLOB_FULL)
		sched_picture_finish(picture);
}

// The kernel's bits.
static unsigned task_state(enum thread_state state)
{
	switch (state) {
	case STATE_RUNNING:
	case STATE_RUNNABLE:
		return 0;
	case STATE_UNKNOWN:
	case STATE_SLEEPING:
		break;
	case STATE_UNINTERRUPTIBLE:
		return 2;
	case STATE_STOPPED:
		return 4;
	case STATE_DEAD:
		return 16;
	}
	return 1;
}

// From whoever the CPU holds.
static void put_switch(struct sched_picture *picture, uint16_t number, uint64_t time_ns,
		       enum thread_state state, struct task next)
{
	struct cpu *cpu = cpu_of(picture, number);
	if (cpu->task.thread == SOMEBODY)
		state = STATE_SLEEPING;
	if ((cpu->task.thread == SOMEBODY || next.thread == SOMEBODY) && !cpu->somebody_named) {
		fxt_name_own_thread(picture->encoder, tid_of(picture, SOMEBODY, number),
				    SOMEBODY_NAME);
		cpu->somebody_named = true;
	}
	struct envelope envelope =
		envelope_open(picture, FTRACE_SCHED_SWITCH, number, time_ns, cpu->task.thread);
	put_task(picture, SWITCH_PREVIOUS, cpu->task, number);
	put_number(picture, SWITCH_STATE, task_state(state));
	put_task(picture, SWITCH_NEXT, next, number);
	envelope_close(picture, &envelope);
	cpu->task = next;
}

static struct task task_of(const struct event *event, uint32_t thread, int16_t priority)
{
	if (thread == NO_THREAD && (event->flags & EVENT_PARTIAL))
		return (struct task){ SOMEBODY, NORMAL_PRIORITY };
	// Perfetto would show a priority that is not known as real-time.
	return (struct task){ thread, priority ? priority : NORMAL_PRIORITY };
}

static void add_switch(struct sched_picture *picture, const struct event *event)
{
	struct cpu *cpu = cpu_of(picture, event->cpu);
	struct task previous = task_of(event, event->thread, event->sched.priority);
	struct task next = task_of(event, event->id, event->sched.next_priority);
	// This only states what a thread was already doing, so the CPU stays with whoever has it.
	if (switch_states_thread(event))
		next = cpu->seen && cpu->task.thread != previous.thread ?
			       cpu->task :
			       (struct task){ SOMEBODY, NORMAL_PRIORITY };
	// Perfetto needs an unbroken chain on each CPU, so a missing link gets no time.
	if (cpu->seen && cpu->task.thread != previous.thread)
		put_switch(picture, event->cpu, event->time_ns, STATE_RUNNABLE, previous);
	cpu->seen = true;
	cpu->task = previous;
	put_switch(picture, event->cpu, event->time_ns, event->sched.state, next);
}

static void add_wakeup(struct sched_picture *picture, const struct event *event)
{
	uint16_t target = event->cpu == NO_CPU ? 0 : event->cpu;
	uint16_t origin = event->sched.other_cpu == NO_CPU ? target : event->sched.other_cpu;
	struct envelope envelope =
		envelope_open(picture, FTRACE_SCHED_WAKING, origin, event->time_ns, event->id);
	put_task(picture, WAKING_TASK, task_of(event, event->thread, event->sched.priority),
		 target);
	put_number(picture, WAKING_TARGET_CPU, target);
	envelope_close(picture, &envelope);
}

// Otherwise the last thread would seem to run right through the gap.
static void add_gap(struct sched_picture *picture, const struct event *event)
{
	for (size_t i = 0; i < picture->cpus->len; i++) {
		const struct cpu *cpu = cpu_of(picture, i);
		bool affected =
			event->id == GAP_UNRECORDED || event->cpu == NO_CPU || event->cpu == i;
		if (affected && cpu->seen && cpu->task.thread != SOMEBODY)
			put_switch(picture, i, event->time_ns, STATE_RUNNABLE,
				   (struct task){ SOMEBODY, NORMAL_PRIORITY });
	}
}

void sched_picture_add(struct sched_picture *picture, const struct event *event)
{
	if (event->kind == EVENT_SWITCH && event->cpu != NO_CPU)
		add_switch(picture, event);
	else if (event->kind == EVENT_WAKEUP && event->thread != NO_THREAD)
		add_wakeup(picture, event);
	else if (event->kind == EVENT_GAP &&
		 (event->id == GAP_LOST_SCHED || event->id == GAP_UNRECORDED))
		add_gap(picture, event);
}
