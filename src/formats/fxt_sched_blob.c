#include "formats/fxt_sched_blob.h"

#include "formats/fxt_parser.h"

enum {
	EVENTS_PER_BLOB = 128 // A cut costs the events of one blob.
};

struct stored_sched {
	uint64_t time_ns;
	uint32_t thread, other_thread;
	uint8_t kind, flags;
	uint16_t cpu;
	uint32_t waited_ns;
	uint16_t state;
	int16_t priority, next_priority;
	uint16_t other_cpu;
};

_Static_assert(sizeof(struct stored_sched) == 32, "the layout is a lasting contract");

static bool is_sched(uint8_t kind)
{
	return kind >= EVENT_SWITCH && kind <= EVENT_MIGRATION;
}

size_t sched_blob_put(struct fxt_encoder *encoder, const struct event *events, size_t count)
{
	struct stored_sched stored[EVENTS_PER_BLOB];
	size_t taken = 0;
	for (; taken < MIN(count, EVENTS_PER_BLOB) && is_sched(events[taken].kind); taken++) {
		const struct event *event = &events[taken];
		stored[taken] = (struct stored_sched){
			.time_ns = event->time_ns,
			.thread = event->thread,
			.other_thread = event->id,
			.kind = event->kind,
			.flags = event->flags,
			.cpu = event->cpu,
			.waited_ns = event->waited_ns,
			.other_cpu = event->sched.other_cpu,
			.priority = event->sched.priority,
			.next_priority = event->sched.next_priority,
			.state = event->sched.state,
		};
	}
	if (taken)
		fxt_put_blob(encoder, FXT_NAME_SCHEDULER, stored, taken * sizeof(*stored));
	return taken;
}

static inline bool translate(const GArray *threads, uint32_t *id)
{
	if (G_UNLIKELY(*id >= threads->len))
		return *id == NO_THREAD;
	*id = g_array_index(threads, uint32_t, *id);
	return true;
}

static inline bool parse(const uint8_t *bytes, const GArray *threads, uint64_t now_ns,
			 struct event *event)
{
	struct stored_sched stored;
	memcpy(&stored, bytes, sizeof(stored));
	if (G_UNLIKELY(!is_sched(stored.kind) || stored.time_ns >= FXT_TIME_LIMIT ||
		       stored.state > STATE_DEAD))
		return false;
	if (G_UNLIKELY(stored.cpu == NO_CPU) && stored.kind == EVENT_SWITCH)
		return false;
	if (stored.thread == NO_THREAD ? stored.kind != EVENT_SWITCH :
					 !translate(threads, &stored.thread))
		return false;
	if (!translate(threads, &stored.other_thread) && stored.kind != EVENT_MIGRATION)
		return false;
	*event = (struct event){
		.time_ns = MAX(stored.time_ns, now_ns),
		.thread = stored.thread,
		.id = stored.other_thread,
		.kind = stored.kind,
		.flags = stored.flags,
		.cpu = stored.cpu,
		.waited_ns = stored.waited_ns,
		.sched = { stored.state, stored.priority, stored.next_priority, stored.other_cpu },
	};
	return true;
}

void sched_blob_emit(struct cursor *blob, const GArray *threads, uint64_t *now_ns,
		     struct emitter *out)
{
	const size_t size = sizeof(struct stored_sched);
	const GArray known = *threads; // A copy, which no store can alias.
	while (cursor_left(blob)) {
		size_t count = CLAMP(cursor_left(blob) / size, 1, EMITTER_BATCH - out->count);
		const uint8_t *bytes = cursor_bytes(blob, count * size);
		struct event *events = out->events + out->count;
		uint64_t time_ns = *now_ns;
		size_t taken = 0;
		while (bytes && taken < count &&
		       parse(bytes + taken * size, &known, time_ns, &events[taken]))
			time_ns = events[taken++].time_ns;
		*now_ns = time_ns;
		blob->overrun |= taken < count;
		out->count += taken;
		if (out->count == EMITTER_BATCH)
			emitter_flush(out, NULL);
	}
}
