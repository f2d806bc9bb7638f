#include "sched/translator.h"

enum {
	MOST_ARGS = 14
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

void translator_meet(struct translator *translator, struct cached_thread *slot, int32_t tid)
{
	void *pid = translator->pids ? g_hash_table_lookup(translator->pids, GINT_TO_POINTER(tid)) :
				       NULL;
	uint32_t id = trace_add_thread(translator->out->trace, GPOINTER_TO_INT(pid), tid, NULL);
	*slot = (struct cached_thread){ .tid = tid, .id = id };
	if (id >= translator->wakings->len)
		g_array_set_size(translator->wakings, id + 1);
}

void translator_rename(struct translator *translator, struct cached_thread *slot,
		       struct record_text name)
{
	char padded[USUAL_NAME_BYTES + 1] = { 0 };
	memcpy(padded, name.text, MIN(name.size, USUAL_NAME_BYTES));
	if (*padded && strncmp(padded, slot->name, USUAL_NAME_BYTES) != 0)
		trace_add_thread(translator->out->trace, 0, slot->tid, padded);
	memcpy(slot->name, padded, USUAL_NAME_BYTES);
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
					      .thread = translator_thread(translator, tid, NULL),
					      .id = name_of(translator, known->format),
					      .cpu = cpu,
					      .arg_count = count,
					      .args = count ? args : NULL });
}
