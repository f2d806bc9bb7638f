#include "sched/translator.h"

enum {
	NAME_BYTES = 16,
	CACHE_SLOTS = 1 << 12,
	MOST_ARGS = 14,
};

// The threads of a moment are few, and so mostly found here.
struct cached_thread {
	int32_t tid;
	uint32_t id;
	char name[NAME_BYTES]; // As the last record had it, with whatever followed the NUL.
};

struct waking {
	uint32_t waker;
	uint16_t cpu;
	bool pending;
};

struct translator {
	struct emitter *out;
	GHashTable *pids;
	bool has_wakeups;
	GArray *wakings; // By thread.
	GArray *name_ids; // By event id: the instant's name, plus one.
	GString *texts;
	struct cached_thread cache[CACHE_SLOTS];
};

struct translator *translator_new(struct emitter *out, GHashTable *pids)
{
	struct translator *translator = g_new0(struct translator, 1);
	translator->out = out;
	translator->pids = pids;
	translator->wakings = g_array_new(false, true, sizeof(struct waking));
	translator->name_ids = g_array_new(false, true, sizeof(uint32_t));
	translator->texts = g_string_new(NULL);
	return translator;
}

void translator_free(struct translator *translator)
{
	if (!translator)
		return;
	g_array_unref(translator->wakings);
	g_array_unref(translator->name_ids);
	g_string_free(translator->texts, true);
	g_free(translator);
}

static uint32_t add_thread(struct translator *translator, int32_t tid)
{
	void *pid = translator->pids ? g_hash_table_lookup(translator->pids, GINT_TO_POINTER(tid)) :
				       NULL;
	return trace_add_thread(translator->out->trace, GPOINTER_TO_INT(pid), tid, NULL);
}

static inline struct cached_thread *find_thread(struct translator *translator, int32_t tid)
{
	struct cached_thread *slot = &translator->cache[(uint32_t)tid % CACHE_SLOTS];
	if (G_UNLIKELY(slot->tid != tid))
		*slot = (struct cached_thread){ .tid = tid, .id = add_thread(translator, tid) };
	return slot;
}

uint32_t translator_thread(struct translator *translator, int32_t tid)
{
	return tid > 0 ? find_thread(translator, tid)->id : NO_THREAD;
}

static void rename_thread(struct translator *translator, struct cached_thread *slot,
			  struct record_text name)
{
	char padded[NAME_BYTES + 1] = { 0 };
	memcpy(padded, name.text, MIN(name.size, NAME_BYTES));
	if (*padded && strncmp(padded, slot->name, NAME_BYTES) != 0)
		trace_add_thread(translator->out->trace, 0, slot->tid, padded);
	memcpy(slot->name, padded, NAME_BYTES);
}

static inline uint32_t named_thread(struct translator *translator, int32_t tid,
				    struct record_text name)
{
	if (tid <= 0)
		return NO_THREAD;
	struct cached_thread *slot = find_thread(translator, tid);
	if (G_UNLIKELY(name.size != NAME_BYTES || memcmp(slot->name, name.text, NAME_BYTES) != 0))
		rename_thread(translator, slot, name);
	return slot->id;
}

static void note_waking(struct translator *translator, const struct event *event)
{
	if (event->thread >= translator->wakings->len)
		g_array_set_size(translator->wakings, event->thread + 1);
	g_array_index(translator->wakings, struct waking, event->thread) =
		(struct waking){ event->id, event->sched.other_cpu, true };
}

// A wakeup often ends on the CPU of the thread woken, in an interrupt that hides the waker.
static inline void use_waking(struct translator *translator, struct event *event)
{
	if (event->thread >= translator->wakings->len)
		return;
	struct waking *waking = &g_array_index(translator->wakings, struct waking, event->thread);
	if (waking->pending) {
		event->id = waking->waker;
		event->sched.other_cpu = waking->cpu;
		waking->pending = false;
	}
}

// Returns whether there is an event.
static inline bool fill_wakeup(struct translator *translator, struct event *event, uint16_t cpu,
			       const struct sched_record *record)
{
	event->kind = EVENT_WAKEUP;
	event->cpu = record->to_cpu;
	event->id = translator_thread(translator, record->other_tid);
	event->sched.other_cpu = cpu;
	if (record->kind == RECORD_WAKEUP) {
		translator->has_wakeups = true;
		use_waking(translator, event);
	} else if (record->kind == RECORD_WAKEUP_NEW) {
		event->flags |= EVENT_NEW_THREAD;
	} else {
		note_waking(translator, event);
		event->flags |= EVENT_ESTIMATED;
		return !translator->has_wakeups;
	}
	return true;
}

// The event is built in the emitter's own batch: a copy of fields just stored would stall.
void translator_take(struct translator *translator, uint64_t time_ns, uint16_t cpu,
		     const struct sched_record *record, uint8_t flags)
{
	struct emitter *out = translator->out;
	struct event *event = &out->events[out->count];
	memset(event, 0, sizeof(*event));
	event->time_ns = time_ns;
	event->thread = named_thread(translator, record->tid, record->name);
	event->flags = flags;
	event->sched.priority = record->priority;
	if (record->kind == RECORD_SWITCH) {
		event->kind = EVENT_SWITCH;
		event->cpu = cpu;
		event->id = named_thread(translator, record->other_tid, record->next_name);
		event->sched.state = record->state;
		event->sched.next_priority = record->next_priority;
	} else if (event->thread != NO_THREAD && record->kind == RECORD_MIGRATION) {
		event->kind = EVENT_MIGRATION;
		event->cpu = record->to_cpu;
		event->sched.other_cpu = record->from_cpu;
	} else if (event->thread == NO_THREAD || !fill_wakeup(translator, event, cpu, record)) {
		return;
	}
	if (G_UNLIKELY(++out->count == EMITTER_BATCH))
		emitter_flush(out, NULL);
}

static uint32_t name_of(struct translator *translator, const struct event_format *format)
{
	if ((size_t)format->id >= translator->name_ids->len)
		g_array_set_size(translator->name_ids, format->id + 1);
	uint32_t *id = &g_array_index(translator->name_ids, uint32_t, format->id);
	if (!*id)
		*id = trace_add_name(translator->out->trace, format->name) + 1;
	return *id - 1;
}

void translator_take_other(struct translator *translator, uint64_t time_ns, uint16_t cpu,
			   const struct known_event *known, const uint8_t *data, size_t size)
{
	struct event_arg args[MOST_ARGS];
	bool is_text[MOST_ARGS];
	size_t count = 0;
	GString *texts = g_string_truncate(translator->texts, 0);
	for (size_t i = 0; i < known->format->field_count && count < MOST_ARGS; i++) {
		const struct format_field *field = &known->format->fields[i];
		if (field->kind == FIELD_OTHER || !format_field_fits(field, size) ||
		    strncmp(field->name, "common_", strlen("common_")) == 0)
			continue;
		is_text[count] = field->kind != FIELD_NUMBER;
		args[count] = (struct event_arg){ .name = field->name };
		if (is_text[count]) {
			struct record_text text = format_field_text(field, data, size);
			args[count].number = texts->len; // Until the buffer has stopped moving.
			g_string_append_len(texts, text.text, strnlen(text.text, text.size));
			g_string_append_c(texts, '\0');
		} else {
			args[count].number = format_field_number(field, data);
		}
		count++;
	}
	for (size_t i = 0; i < count; i++)
		if (is_text[i])
			args[i] =
				(struct event_arg){ args[i].name, texts->str + args[i].number, 0 };
	const struct format_field *current = &known->layout.current;
	int32_t tid = format_field_fits(current, size) ? format_field_number(current, data) : 0;
	emit(translator->out, (struct event){ .time_ns = time_ns,
					      .kind = EVENT_INSTANT,
					      .thread = translator_thread(translator, tid),
					      .id = name_of(translator, known->format),
					      .cpu = cpu,
					      .arg_count = count,
					      .args = count ? args : NULL });
}
