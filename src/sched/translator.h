// Makes events of the kernel's records: tids become threads with their latest names, and a
// wakeup gets its waker.
#pragma once

#include "sched/format_set.h"
#include "trace/sink.h"

enum {
	TRANSLATOR_SLOTS = 1 << 12
};

// The threads of a moment are few, and so mostly found here.
struct cached_thread {
	int32_t tid;
	uint32_t id;
	char name[USUAL_NAME_BYTES]; // As the last record had it, with whatever followed the NUL.
	uint64_t padding; // To a power of two.
};

struct waking {
	uint32_t waker;
	uint16_t cpu;
	bool pending;
};

// Open only so that the frequent path can be inline.
struct translator {
	struct emitter *out;
	GHashTable *pids;
	uint8_t switch_flags; // For the user to set.
	bool has_wakeups, has_wakings;
	bool wakeups_are_plain; // The first of those, and not the second.
	GArray *wakings; // By thread.
	GArray *name_ids; // By event id: the instant's name, plus one.
	GString *texts;
	struct cached_thread cache[TRANSLATOR_SLOTS];
};

typedef struct translator translator_t;

// `pids` maps tids to their pids, as far as known, and outlives the translator. May be NULL.
struct translator *translator_new(struct emitter *out, GHashTable *pids);
void translator_free(struct translator *translator);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(translator_t, translator_free)

// Any event as an instant, whose arguments are its numbers and texts.
void translator_take_other(struct translator *translator, uint64_t time_ns, uint16_t cpu,
			   const struct known_event *known, const uint8_t *data, size_t size);

// The rare parts of what follows.
void translator_meet(struct translator *translator, struct cached_thread *slot, int32_t tid);
void translator_rename(struct translator *translator, struct cached_thread *slot,
		       struct record_text name);

// NO_THREAD for the idle task, and for a tid that cannot be one. `name` may be NULL.
static inline uint32_t translator_thread(struct translator *translator, int32_t tid,
					 const struct record_text *name)
{
	if (tid <= 0)
		return NO_THREAD;
	struct cached_thread *slot = &translator->cache[(uint32_t)tid % TRANSLATOR_SLOTS];
	if (G_UNLIKELY(slot->tid != tid))
		translator_meet(translator, slot, tid);
	if (name && G_UNLIKELY(name->size != USUAL_NAME_BYTES ||
			       memcmp(slot->name, name->text, USUAL_NAME_BYTES) != 0))
		translator_rename(translator, slot, *name);
	return slot->id;
}

// A wakeup often ends on the CPU of the thread woken, in an interrupt that hides the waker. So the
// waker comes from the sched_waking before it. Returns whether there is an event.
static inline bool translator_fill_wakeup(struct translator *translator, struct event *event,
					  uint16_t cpu, const struct sched_record *record)
{
	event->kind = EVENT_WAKEUP;
	event->cpu = record->to_cpu;
	event->id = translator_thread(translator, record->other_tid, NULL);
	event->sched.other_cpu = cpu;
	struct waking *waking = &g_array_index(translator->wakings, struct waking, event->thread);
	if (record->kind == RECORD_WAKING) {
		*waking = (struct waking){ event->id, cpu, true };
		translator->has_wakings = true;
		translator->wakeups_are_plain = false;
		event->flags |= EVENT_ESTIMATED;
		return !translator->has_wakeups;
	}
	if (record->kind == RECORD_WAKEUP_NEW) {
		event->flags |= EVENT_NEW_THREAD;
		return true;
	}
	translator->has_wakeups = true;
	translator->wakeups_are_plain = !translator->has_wakings;
	if (waking->pending) {
		event->id = waking->waker;
		event->sched.other_cpu = waking->cpu;
		waking->pending = false;
	}
	return true;
}

// Records come in time order, each with the CPU that wrote it. Until a sched_wakeup shows that
// those were recorded, each sched_waking stands in for one, marked EVENT_ESTIMATED.
__attribute__((always_inline)) static inline void translator_take(struct translator *translator,
								  uint64_t time_ns, uint16_t cpu,
								  const struct sched_record *record)
{
	// Built in the emitter's own batch: a copy of fields just stored would stall.
	struct emitter *out = translator->out;
	struct event *event = &out->events[out->count];
	memset(event, 0, sizeof(*event));
	event->time_ns = time_ns;
	event->thread = translator_thread(translator, record->tid, &record->name);
	event->sched.priority = record->priority;
	if (record->kind == RECORD_SWITCH) {
		event->kind = EVENT_SWITCH;
		event->flags = translator->switch_flags;
		event->cpu = cpu;
		event->id = translator_thread(translator, record->other_tid, &record->next_name);
		event->sched.state = record->state;
		event->sched.next_priority = record->next_priority;
	} else if (event->thread != NO_THREAD && record->kind == RECORD_MIGRATION) {
		event->kind = EVENT_MIGRATION;
		event->cpu = record->to_cpu;
		event->sched.other_cpu = record->from_cpu;
	} else if (event->thread == NO_THREAD ||
		   !translator_fill_wakeup(translator, event, cpu, record)) {
		return;
	}
	if (G_UNLIKELY(++out->count == EMITTER_BATCH))
		emitter_flush(out, NULL);
}
