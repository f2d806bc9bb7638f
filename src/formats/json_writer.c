// Chrome's trace events. Calls are begin and end pairs, which keep their nesting when times are
// equal. Samples become spans too, and each CPU is a thread of a process of its own.
//
// Two things are for speedscope. It orders a begin and an end by their times alone, so equal times
// are set apart by far less than a nanosecond, which other readers cut off. And it takes a begin's
// arguments as part of the name, so all of a call's flags are on its end.
#include <float.h>
#include <math.h>
#include <string.h>

#include "formats/cpu_turns.h"
#include "formats/output.h"
#include "trace/gap.h"
#include "trace/json_fields.h"
#include "trace/sample_spans.h"

// Linux has no ids this high.
enum {
	WHOLE_TRACE_PID = (1 << 22) + 1,
	CPUS_PID,
};

struct lane {
	char *fields; // The same in each of its spans.
	int32_t pid;
	size_t depth; // Of calls.
	GByteArray *begin_flags; // Of each open span.
	uint64_t last_ns; // Of its last begin or end.
	uint8_t last_kind;
	uint32_t ties; // How often begins and ends have taken turns at that time.
};

struct json_writer {
	struct writer writer;
	const struct trace *trace;
	struct outfile *file;
	GString *out;
	GPtrArray *function_fields;
	GArray *lanes; // By thread.
	GArray *turns;
	struct sample_spans *samples;
	uint64_t gap_count;
	size_t cpu_count;
};

// Every event but the first comes after a comma, so the first is always this.
static const char opening[] =
	"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
	"{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":4194305,\"args\":{\"name\":\"(whole trace)\"}}";

// The members of an object, which is freed, without the braces.
static char *members_of(json_t *object)
{
	char *text = json_dumps(object, JSON_COMPACT | JSON_EMBED | JSON_ENSURE_ASCII);
	json_decref(object);
	return text;
}

static void lane_clear(void *data)
{
	struct lane *lane = data;
	g_free(lane->fields);
	g_clear_pointer(&lane->begin_flags, g_byte_array_unref);
}

static struct lane *lane_of(struct json_writer *writer, uint32_t thread)
{
	if (thread >= writer->lanes->len)
		g_array_set_size(writer->lanes, thread + 1);
	struct lane *lane = &g_array_index(writer->lanes, struct lane, thread);
	if (!lane->fields) {
		const struct trace_thread *entry = trace_thread(writer->trace, thread);
		lane->begin_flags = g_byte_array_new();
		lane->pid = entry->pid ? entry->pid : entry->tid;
		lane->fields =
			members_of(json_pack("{si si}", "pid", lane->pid, "tid", entry->tid));
	}
	return lane;
}

static const char *function_fields(struct json_writer *writer, uint32_t id)
{
	if (id == OFF_CPU_FRAME)
		return "\"name\":\"(off CPU)\"";
	if (id >= writer->function_fields->len)
		g_ptr_array_set_size(writer->function_fields, id + 1);
	void **fields = &writer->function_fields->pdata[id];
	const struct trace_function *function = trace_function(writer->trace, id);
	if (!*fields)
		*fields = members_of(json_pack("{so so}", "name", text_json(function->name), "cat",
					       text_json(function->module)));
	return *fields;
}

// In microseconds, with every nanosecond kept.
static void append_time(GString *out, const char *key, uint64_t ns)
{
	char digits[24], *end = digits + sizeof(digits), *at = end;
	for (int place = 0; ns || place < 4; place++, ns /= 10) {
		if (place == 3)
			*--at = '.';
		*--at = '0' + ns % 10;
	}
	g_string_append_len(g_string_append(out, key), at, end - at);
}

// More digits for the time just written: the least steps that a double still tells apart.
static void append_tie_break(GString *out, uint64_t ns, uint32_t steps)
{
	int digits = DBL_DIG;
	for (ns = MAX(ns, 1000); ns; ns /= 10)
		digits--;
	if (digits > 0)
		g_string_append_printf(out, "%0*.0f", digits, MIN(steps, pow(10, digits) / 2 - 1));
}

static void append_flags(GString *out, uint8_t flags)
{
	static const char *const names[] = { "inferred", "estimated", "unfinished", "continued" };
	bool any = false;
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		if (!(flags & 1 << i))
			continue;
		g_string_append(g_string_append(out, any ? ",\"" : ",\"args\":{\""), names[i]);
		g_string_append(out, "\":true");
		any = true;
	}
	if (any)
		g_string_append_c(out, '}');
}

static void put_edge(void *context, const struct event *edge)
{
	struct json_writer *writer = context;
	GString *out = writer->out;
	struct lane *lane = lane_of(writer, edge->thread);
	g_string_append(out, edge->kind == EVENT_BEGIN ? ",\n{\"ph\":\"B\"," : ",\n{\"ph\":\"E\",");
	g_string_append(out, lane->fields);
	append_time(out, ",\"ts\":", edge->time_ns);
	lane->ties =
		edge->time_ns == lane->last_ns ? lane->ties + (edge->kind != lane->last_kind) : 0;
	lane->last_ns = edge->time_ns;
	lane->last_kind = edge->kind;
	if (lane->ties)
		append_tie_break(out, edge->time_ns, lane->ties);
	g_string_append(g_string_append_c(out, ','), function_fields(writer, edge->id));
	GByteArray *open = lane->begin_flags;
	if (edge->kind == EVENT_BEGIN) {
		g_byte_array_append(open, &edge->flags, 1);
	} else {
		append_flags(out, open->data[open->len - 1] | edge->flags);
		g_byte_array_set_size(open, open->len - 1);
	}
	g_string_append_c(out, '}');
}

// Any other event, which is left open for times. The object is freed.
static void open_event(struct json_writer *writer, const char *phase, const char *name,
		       json_t *object)
{
	field_set_text(object, "ph", phase);
	field_set_text(object, "name", name);
	g_autofree char *members = members_of(object);
	g_string_append(g_string_append(writer->out, ",\n{"), members);
}

static void put_at(struct json_writer *writer, const char *phase, const char *name, uint32_t thread,
		   uint64_t time_ns, json_t *object)
{
	bool owned = thread != NO_THREAD;
	json_object_set_new(object, "pid",
			    json_integer(owned ? lane_of(writer, thread)->pid : WHOLE_TRACE_PID));
	json_object_set_new(
		object, "tid",
		json_integer(owned ? trace_thread(writer->trace, thread)->tid : WHOLE_TRACE_PID));
	open_event(writer, phase, name, object);
	append_time(writer->out, ",\"ts\":", time_ns);
	g_string_append_c(writer->out, '}');
}

static void put_instant(struct json_writer *writer, const struct event *event)
{
	json_t *args = json_object();
	for (size_t i = 0; i < event->arg_count; i++) {
		const struct event_arg *arg = &event->args[i];
		g_autofree char *name = text_valid(arg->name);
		json_object_set_new(args, name,
				    arg->text ? text_json(arg->text) : json_integer(arg->number));
	}
	put_at(writer, "i", trace_name(writer->trace, event->id), event->thread, event->time_ns,
	       json_pack("{ss ss so}", "s", "t", "cat", "event", "args", args));
}

static void put_counter(struct json_writer *writer, const struct event *event)
{
	if (!isfinite(event->value))
		return;
	g_autofree char *series =
		event->thread != NO_THREAD ?
			g_strdup_printf("thread %d",
					trace_thread(writer->trace, event->thread)->tid) :
		event->cpu != NO_CPU ? g_strdup_printf("cpu %d", event->cpu) :
				       g_strdup("value");
	put_at(writer, "C", trace_name(writer->trace, event->id), event->thread, event->time_ns,
	       json_pack("{s{sf}}", "args", series, event->value));
}

static void put_gap(struct json_writer *writer, const struct event *event)
{
	const char *name = gap_name(gap_shown_kind(event));
	json_t *begin = json_pack("{ss sI}", "cat", "gap", "id", (json_int_t)++writer->gap_count);
	json_t *end = json_copy(begin);
	json_object_set_new(begin, "args", json_pack("{sI}", "lost", (json_int_t)event->lost));
	put_at(writer, "b", name, event->thread, event->time_ns, begin);
	put_at(writer, "e", name, event->thread, event->time_ns + event->duration_ns, end);
}

static void put_turn(struct json_writer *writer, const struct cpu_turn *turn)
{
	const struct trace_thread *thread = trace_thread(writer->trace, turn->thread);
	writer->cpu_count = MAX(writer->cpu_count, turn->cpu + 1u);
	open_event(writer, "X", thread->name,
		   json_pack("{ss si si s{si}}", "cat", "cpu", "pid", CPUS_PID, "tid",
			     CPUS_PID + 1 + turn->cpu, "args", "tid", thread->tid));
	append_time(writer->out, ",\"ts\":", turn->from_ns);
	append_time(writer->out, ",\"dur\":", turn->to_ns - turn->from_ns);
	g_string_append_c(writer->out, '}');
}

static void put_event(struct json_writer *writer, const struct event *event)
{
	struct cpu_turn turn;
	if (event->kind == EVENT_BEGIN) {
		if (!lane_of(writer, event->thread)->depth++)
			sample_spans_end(writer->samples, event->thread, event->time_ns);
		put_edge(writer, event);
	} else if (event->kind == EVENT_END) {
		lane_of(writer, event->thread)->depth--;
		put_edge(writer, event);
	} else if (event->kind == EVENT_SAMPLE) {
		if (!lane_of(writer, event->thread)->depth)
			sample_spans_add(writer->samples, event);
	} else if (event->kind == EVENT_INSTANT) {
		put_instant(writer, event);
	} else if (event->kind == EVENT_COUNTER) {
		put_counter(writer, event);
	} else if (cpu_turns_feed(writer->turns, event, &turn)) {
		put_turn(writer, &turn);
	} else if (event->kind == EVENT_GAP && !gap_is_lead_in(event)) {
		put_gap(writer, event);
	}
}

static bool send_text(struct json_writer *writer, GError **error)
{
	bool sent = outfile_write(writer->file, writer->out->str, writer->out->len, error);
	g_string_truncate(writer->out, 0);
	return sent;
}

static bool json_consume(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct json_writer *writer = (struct json_writer *)sink;
	for (size_t i = 0; i < count; i++) {
		put_event(writer, &events[i]);
		if (!send_text(writer, error))
			return false;
	}
	return true;
}

static void put_name(struct json_writer *writer, const char *kind, int32_t pid, int32_t tid,
		     const char *name)
{
	open_event(writer, "M", kind,
		   json_pack("{si si s{so}}", "pid", pid, "tid", tid, "args", "name",
			     text_json(name)));
	g_string_append_c(writer->out, '}');
}

static bool json_finish(struct writer *base, GError **error)
{
	struct json_writer *writer = (struct json_writer *)base;
	sample_spans_finish(writer->samples);
	for (uint32_t id = 0; id < writer->lanes->len; id++) {
		const struct lane *lane = &g_array_index(writer->lanes, struct lane, id);
		const struct trace_thread *thread = trace_thread(writer->trace, id);
		if (!lane->fields)
			continue;
		put_name(writer, "process_name", lane->pid, thread->tid,
			 trace_process_name(writer->trace, lane->pid));
		put_name(writer, "thread_name", lane->pid, thread->tid, thread->name);
	}
	if (writer->cpu_count)
		put_name(writer, "process_name", CPUS_PID, CPUS_PID, "CPUs");
	for (size_t cpu = 0; cpu < writer->cpu_count; cpu++) {
		g_autofree char *name = g_strdup_printf("CPU %zu", cpu);
		put_name(writer, "thread_name", CPUS_PID, CPUS_PID + 1 + cpu, name);
	}
	g_string_append(writer->out, "\n]}\n");
	return send_text(writer, error);
}

static void json_free(struct writer *base)
{
	struct json_writer *writer = (struct json_writer *)base;
	g_string_free(writer->out, true);
	g_ptr_array_unref(writer->function_fields);
	g_array_unref(writer->lanes);
	g_array_unref(writer->turns);
	sample_spans_free(writer->samples);
	g_free(writer);
}

static struct writer *json_create(struct trace *trace, struct outfile *file)
{
	struct json_writer *writer = g_new(struct json_writer, 1);
	*writer = (struct json_writer){
		.writer = { { json_consume }, json_finish, json_free },
		.trace = trace,
		.file = file,
		.out = g_string_new(opening),
		.function_fields = g_ptr_array_new_with_free_func(g_free),
		.lanes = g_array_new(false, true, sizeof(struct lane)),
		.turns = cpu_turns_new(),
		.samples = sample_spans_new(trace, put_edge, writer),
	};
	g_array_set_clear_func(writer->lanes, lane_clear);
	return &writer->writer;
}

const struct writer_type json_writer = {
	.name = "json",
	.suffixes = { ".json" },
	.create = json_create,
};
