#include "formats/fxt_blobs.h"

#include "trace/gap.h"

enum {
	STACKS_PER_BLOB = FXT_MOST_BLOB_BYTES / sizeof(struct trace_stack),
	MOST_EVENT_ARGS = 1 << 16,
};

// Numbers are little-endian, as is every machine that rearview runs on.
struct stored_event {
	uint64_t time_ns;
	uint32_t thread, id;
	uint8_t kind, flags;
	uint16_t cpu;
	uint32_t count; // Of arguments, or of lost events.
	uint64_t value; // Weight, duration or counter.
};

static void append_text(GByteArray *blob, const char *text)
{
	g_byte_array_append(blob, (const uint8_t *)text, strlen(text) + 1);
}

static void append_number(GByteArray *blob, uint64_t value, size_t size)
{
	g_byte_array_append(blob, (const uint8_t *)&value, size);
}

static void put_function(struct fxt_encoder *encoder, uint32_t id)
{
	const struct trace_function *function = trace_function(encoder->trace, id);
	g_autoptr(GByteArray) blob = g_byte_array_new();
	append_number(blob, function->line, sizeof(uint32_t));
	append_text(blob, function->name);
	append_text(blob, function->symbol);
	append_text(blob, function->module);
	append_text(blob, function->file);
	fxt_put_blob(encoder, FXT_NAME_FUNCTION, blob->data, blob->len);
}

void blobs_put_thread(struct fxt_encoder *encoder, uint32_t thread)
{
	const struct trace_thread *entry = trace_thread(encoder->trace, thread);
	g_autoptr(GByteArray) blob = g_byte_array_new();
	append_number(blob, thread, sizeof(uint32_t));
	append_number(blob, entry->pid, sizeof(int32_t));
	append_number(blob, entry->tid, sizeof(int32_t));
	append_text(blob, entry->name);
	fxt_put_blob(encoder, FXT_NAME_THREAD, blob->data, blob->len);

	const char *process = trace_process_name(encoder->trace, entry->pid);
	if (!*process)
		return;
	g_byte_array_set_size(blob, 0);
	append_number(blob, entry->pid, sizeof(int32_t));
	append_text(blob, process);
	fxt_put_blob(encoder, FXT_NAME_PROCESS, blob->data, blob->len);
}

void blobs_put_tables(struct fxt_encoder *encoder, struct blob_progress *progress)
{
	const struct trace *trace = encoder->trace;
	while (progress->functions < trace_function_count(trace))
		put_function(encoder, progress->functions++);
	while (progress->threads < trace_thread_count(trace))
		blobs_put_thread(encoder, progress->threads++);
	while (progress->stacks < trace_stack_count(trace)) {
		uint32_t count = MIN(trace_stack_count(trace) - progress->stacks, STACKS_PER_BLOB);
		fxt_put_blob(encoder, FXT_NAME_STACKS, trace_stack(trace, progress->stacks),
			     count * sizeof(struct trace_stack));
		progress->stacks += count;
	}
	while (progress->names < trace_name_count(trace)) {
		const char *name = trace_name(trace, progress->names++);
		fxt_put_blob(encoder, FXT_NAME_NAME, name, strlen(name) + 1);
	}
}

void blobs_put_notes(struct fxt_encoder *encoder)
{
	g_autofree char *text = json_dumps(trace_notes(encoder->trace), JSON_COMPACT);
	if (text)
		fxt_put_blob(encoder, FXT_NAME_NOTES, text, strlen(text));
}

void blobs_put_event(struct fxt_encoder *encoder, const struct event *event)
{
	struct stored_event stored = {
		event->time_ns, event->thread, event->id,   event->kind,
		event->flags,	event->cpu,    event->lost, event->weight_ns
	};
	if (event->kind != EVENT_INSTANT) {
		fxt_put_blob(encoder, FXT_NAME_EVENT, &stored, sizeof(stored));
		return;
	}
	stored.value = 0;
	g_autoptr(GByteArray) blob = g_byte_array_new();
	g_byte_array_append(blob, (const uint8_t *)&stored, sizeof(stored));
	for (size_t i = 0; i < event->arg_count; i++) {
		const struct event_arg *arg = &event->args[i];
		append_text(blob, arg->name);
		append_number(blob, arg->text != NULL, 1);
		if (arg->text)
			append_text(blob, arg->text);
		else
			append_number(blob, arg->number, sizeof(arg->number));
	}
	fxt_put_blob(encoder, FXT_NAME_EVENT, blob->data, blob->len);
}

struct blob_parser {
	struct trace *trace;
	GArray *functions, *threads, *stacks, *names; // The trace's id, by the file's.
	GArray *args;
	bool has_notes;
};

struct blob_parser *blob_parser_new(struct trace *trace)
{
	struct blob_parser *parser = g_new0(struct blob_parser, 1);
	parser->trace = trace;
	parser->functions = g_array_new(false, false, sizeof(uint32_t));
	parser->threads = g_array_new(false, false, sizeof(uint32_t));
	parser->stacks = g_array_new(false, false, sizeof(uint32_t));
	parser->names = g_array_new(false, false, sizeof(uint32_t));
	parser->args = g_array_new(false, false, sizeof(struct event_arg));
	return parser;
}

void blob_parser_free(struct blob_parser *parser)
{
	if (!parser)
		return;
	g_array_unref(parser->functions);
	g_array_unref(parser->threads);
	g_array_unref(parser->stacks);
	g_array_unref(parser->names);
	g_array_unref(parser->args);
	g_free(parser);
}

static uint32_t translate(const GArray *ids, uint32_t id, struct cursor *blob)
{
	if (id < ids->len)
		return g_array_index(ids, uint32_t, id);
	blob->overrun = true;
	return 0;
}

// NO_THREAD and NO_STACK stay as they are.
static uint32_t translate_optional(const GArray *ids, uint32_t id, struct cursor *blob)
{
	return id == UINT32_MAX ? id : translate(ids, id, blob);
}

static void remember(GArray *ids, uint32_t id)
{
	g_array_append_val(ids, id);
}

uint32_t blob_parse_function_id(struct blob_parser *parser, struct cursor *blob)
{
	return translate(parser->functions, cursor_u32(blob), blob);
}

const GArray *blob_parser_threads(const struct blob_parser *parser)
{
	return parser->threads;
}

static void parse_function(struct blob_parser *parser, struct cursor *blob)
{
	struct trace_function function = { .line = cursor_u32(blob) };
	function.name = cursor_string(blob);
	function.symbol = cursor_string(blob);
	function.module = cursor_string(blob);
	function.file = cursor_string(blob);
	remember(parser->functions, trace_add_function(parser->trace, &function));
}

static void parse_thread(struct blob_parser *parser, struct cursor *blob)
{
	uint32_t stored_id = cursor_u32(blob);
	int32_t pid = cursor_u32(blob);
	int32_t tid = cursor_u32(blob);
	const char *name = cursor_string(blob);
	// On a second reading the thread already has its last name.
	uint32_t id = trace_add_thread(parser->trace, pid, tid, NULL);
	if (stored_id == parser->threads->len)
		remember(parser->threads, id);
	else
		trace_add_thread(parser->trace, pid, tid, name);
	if (!*trace_thread(parser->trace, id)->name)
		trace_add_thread(parser->trace, pid, tid, name);
}

static void parse_stacks(struct blob_parser *parser, struct cursor *blob)
{
	while (cursor_left(blob)) {
		uint32_t parent = translate_optional(parser->stacks, cursor_u32(blob), blob);
		uint32_t function = blob_parse_function_id(parser, blob);
		if (!blob->overrun)
			remember(parser->stacks, trace_add_stack(parser->trace, parent, function));
	}
}

static void parse_notes(struct blob_parser *parser, struct cursor *blob)
{
	g_autoptr(json_t) notes = json_loadb((const char *)blob->data, blob->size, 0, NULL);
	blob->overrun |= !json_is_object(notes);
	// The first ones are a draft, and a second reading already has better.
	if (parser->has_notes)
		json_object_update(trace_notes(parser->trace), notes);
	else
		json_object_update_missing(trace_notes(parser->trace), notes);
	parser->has_notes = true;
}

void blob_parse_table(struct blob_parser *parser, enum fxt_name name, struct cursor *blob)
{
	if (name == FXT_NAME_FUNCTION) {
		parse_function(parser, blob);
	} else if (name == FXT_NAME_THREAD) {
		parse_thread(parser, blob);
	} else if (name == FXT_NAME_PROCESS) {
		int32_t pid = cursor_u32(blob);
		trace_name_process(parser->trace, pid, cursor_string(blob));
	} else if (name == FXT_NAME_STACKS) {
		parse_stacks(parser, blob);
	} else if (name == FXT_NAME_NAME) {
		remember(parser->names, trace_add_name(parser->trace, cursor_string(blob)));
	} else if (name == FXT_NAME_NOTES) {
		parse_notes(parser, blob);
	}
}

static void parse_args(struct blob_parser *parser, struct cursor *blob, struct event *event)
{
	g_array_set_size(parser->args, 0);
	blob->overrun |= event->arg_count > MOST_EVENT_ARGS;
	for (size_t i = 0; i < event->arg_count && !blob->overrun; i++) {
		struct event_arg arg = { .name = cursor_string(blob) };
		if (cursor_u8(blob))
			arg.text = cursor_string(blob);
		else
			arg.number = cursor_u64(blob);
		g_array_append_val(parser->args, arg);
	}
	event->args = (const struct event_arg *)parser->args->data;
}

bool blob_parse_event(struct blob_parser *parser, struct cursor *blob, struct event *event)
{
	struct stored_event stored;
	cursor_copy(blob, &stored, sizeof(stored));
	*event = (struct event){
		.time_ns = stored.time_ns,
		.thread = translate_optional(parser->threads, stored.thread, blob),
		.id = stored.id,
		.kind = stored.kind,
		.flags = stored.flags,
		.cpu = stored.cpu,
		.lost = stored.count,
		.weight_ns = stored.value,
	};
	if (event->kind == EVENT_SAMPLE) {
		event->id = translate_optional(parser->stacks, event->id, blob);
		blob->overrun |= event->thread == NO_THREAD;
	} else if (event->kind == EVENT_INSTANT) {
		event->id = translate(parser->names, event->id, blob);
		parse_args(parser, blob, event);
	} else if (event->kind == EVENT_COUNTER) {
		event->id = translate(parser->names, event->id, blob);
	} else {
		return event->kind == EVENT_GAP && event->id < GAP_KINDS && !blob->overrun;
	}
	return !blob->overrun;
}
