#include "sched/usual_records.h"

enum {
	NO_ID = 1 << 16,
	HEADER_BYTES = 4,
	PREFETCH_BYTES = 1024,
};

struct usual_records usual_records_of(const struct format_set *formats)
{
	struct usual_records usual = { formats->id_offset, .switch_id = NO_ID, .wakeup_id = NO_ID };
	for (size_t id = 0; id < formats->id_limit; id++) {
		const struct known_event *known = formats->by_id[id];
		if (!known || !known->layout.is_usual)
			continue;
		if (known->layout.kind == RECORD_SWITCH) {
			usual.switch_id = id;
			usual.switches = known->layout;
		} else if (known->layout.kind == RECORD_WAKEUP) {
			usual.wakeup_id = id;
			usual.wakeups = known->layout;
		}
	}
	for (size_t bits = 0; bits < USUAL_STATES; bits++)
		usual.states[bits] = record_layout_state(&usual.switches, bits);
	return usual;
}

static inline uint32_t number_at(const uint8_t *data, const struct format_field *field)
{
	return record_number(field, data, true);
}

// Fails unless the translator has the thread at hand, and under that name if there is one.
__attribute__((always_inline)) static inline bool find_thread(const struct translator *translator,
							      int32_t tid, const uint8_t *data,
							      const struct format_field *name,
							      uint32_t *id)
{
	if (!tid) {
		*id = NO_THREAD;
		return true;
	}
	const struct cached_thread *slot = &translator->cache[(uint32_t)tid % TRANSLATOR_SLOTS];
	*id = slot->id;
	return G_LIKELY(slot->tid == tid) &&
	       (!name || G_LIKELY(!memcmp(slot->name, data + name->offset, USUAL_NAME_BYTES)));
}

__attribute__((always_inline)) static inline bool fill_switch(const struct usual_records *usual,
							      const struct translator *translator,
							      const uint8_t *data, uint16_t cpu,
							      struct event *event)
{
	const struct record_layout *layout = &usual->switches;
	uint32_t bits = number_at(data, &layout->state);
	event->kind = EVENT_SWITCH;
	event->flags = translator->switch_flags;
	event->cpu = cpu;
	event->sched.state = usual->states[bits % USUAL_STATES];
	event->sched.priority = number_at(data, &layout->priority);
	event->sched.next_priority = number_at(data, &layout->next_priority);
	return G_LIKELY(bits < USUAL_STATES) &&
	       find_thread(translator, number_at(data, &layout->tid), data, &layout->name,
			   &event->thread) &&
	       find_thread(translator, number_at(data, &layout->next_tid), data, &layout->next_name,
			   &event->id);
}

__attribute__((always_inline)) static inline bool fill_wakeup(const struct usual_records *usual,
							      const struct translator *translator,
							      const uint8_t *data, uint16_t cpu,
							      struct event *event)
{
	const struct record_layout *layout = &usual->wakeups;
	uint32_t tid = number_at(data, &layout->tid), to_cpu = number_at(data, &layout->to_cpu);
	bool interrupted = data[layout->context.offset] & CONTEXT_INTERRUPT;
	event->kind = EVENT_WAKEUP;
	event->cpu = to_cpu;
	event->sched.priority = number_at(data, &layout->priority);
	event->sched.other_cpu = cpu;
	return G_LIKELY(tid && to_cpu < NO_CPU && translator->wakeups_are_plain) &&
	       find_thread(translator, tid, data, &layout->name, &event->thread) &&
	       find_thread(translator, interrupted ? 0 : number_at(data, &layout->current), data,
			   NULL, &event->id);
}

__attribute__((always_inline)) static inline bool fill_event(const struct usual_records *usual,
							     const struct translator *translator,
							     const uint8_t *data, size_t size,
							     uint16_t cpu, struct event *event)
{
	uint16_t id;
	if (G_UNLIKELY(size < usual->id_offset + sizeof(id)))
		return false;
	memcpy(&id, data + usual->id_offset, sizeof(id));
	memset(event, 0, sizeof(*event));
	if (id == usual->switch_id)
		return G_LIKELY(size >= usual->switches.least_size) &&
		       fill_switch(usual, translator, data, cpu, event);
	return G_LIKELY(id == usual->wakeup_id && size >= usual->wakeups.least_size) &&
	       fill_wakeup(usual, translator, data, cpu, event);
}

// Fills events up to `last` from the records that follow in the page, and steps over those. Returns
// the end of the events. `first[-1]` has the time of the record before.
static G_GNUC_NO_INLINE struct event *fill_events(const struct usual_records *usual,
						  const struct translator *translator,
						  struct cursor *records, uint16_t cpu,
						  uint64_t limit_ns, struct event *first,
						  const struct event *last)
{
	const uint8_t *at = records->data + records->at, *end = records->data + records->size;
	struct event *event = first;
	for (; event <= last && end - at >= HEADER_BYTES; event++) {
		__builtin_prefetch(at + PREFETCH_BYTES);
		uint32_t header;
		memcpy(&header, at, sizeof(header));
		size_t size = (size_t)(header % (1 << PAGE_TYPE_BITS)) * 4;
		uint64_t time_ns = event[-1].time_ns + (header >> PAGE_TYPE_BITS);
		if (G_UNLIKELY(size > (size_t)PAGE_LONGEST_SHORT_RECORD * 4 ||
			       size + HEADER_BYTES > (size_t)(end - at) || time_ns >= limit_ns ||
			       !fill_event(usual, translator, at + HEADER_BYTES, size, cpu, event)))
			break;
		event->time_ns = time_ns;
		at += HEADER_BYTES + size;
	}
	records->at = at - records->data;
	return event;
}

bool usual_records_emit(const struct usual_records *usual, struct translator *translator,
			struct page_walk *walk, uint16_t cpu, uint64_t origin, uint64_t limit,
			uint64_t *now_ns)
{
	struct emitter *out = translator->out;
	struct event *event = out->events + out->count;
	if (!fill_event(usual, translator, walk->record, walk->record_size, cpu, event))
		return false;
	event->time_ns = walk->page.time - origin;
	event = fill_events(usual, translator, &walk->page.records, cpu, limit - origin, event + 1,
			    &out->events[EMITTER_BATCH - 1]);
	*now_ns = event[-1].time_ns;
	walk->page.time = origin + *now_ns;
	walk->record = ftrace_page_next(&walk->page, &walk->record_size);
	out->count = event - out->events;
	if (out->count == EMITTER_BATCH)
		emitter_flush(out, NULL);
	return true;
}
