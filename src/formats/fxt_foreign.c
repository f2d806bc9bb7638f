// Reads the FXT of other producers, who may write events in any order and at any tick rate.
#include <inttypes.h>

#include "base/clock.h"
#include "formats/event_sorter.h"
#include "formats/fxt_parser.h"

enum {
	MOST_EVENTS = 100000000,
	NORMAL_PRIORITY = 120,
};

enum metadata_type {
	PROVIDER_INFO = 1,
	PROVIDER_SECTION,
	PROVIDER_EVENT,
};

enum scheduling_type {
	LEGACY_SWITCH,
	CONTEXT_SWITCH,
	THREAD_WAKEUP,
};

struct koids {
	uint64_t process, thread;
};

struct provider {
	uint64_t ticks_per_second;
	GHashTable *strings, *threads; // By index.
};

struct foreign_parser {
	struct fxt_parser parser;
	struct emitter *out;
	struct event_sorter *sorter;
	GHashTable *providers;
	struct provider *provider;
	GStringChunk *inline_strings; // Of the record in hand.
};

struct args {
	size_t count;
	struct event_arg list[FXT_MOST_ARGS];
	double values[FXT_MOST_ARGS];
	bool numeric[FXT_MOST_ARGS];
};

static void provider_free(void *data)
{
	struct provider *provider = data;
	g_hash_table_unref(provider->strings);
	g_hash_table_unref(provider->threads);
	g_free(provider);
}

static void select_provider(struct foreign_parser *parser, uint32_t id)
{
	parser->provider = g_hash_table_lookup(parser->providers, GUINT_TO_POINTER(id));
	if (parser->provider)
		return;
	parser->provider = g_new(struct provider, 1);
	*parser->provider =
		(struct provider){ NS_PER_S, g_hash_table_new_full(NULL, NULL, NULL, g_free),
				   g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	g_hash_table_insert(parser->providers, GUINT_TO_POINTER(id), parser->provider);
}

static uint64_t take_time(struct foreign_parser *parser, struct cursor *body)
{
	unsigned __int128 ns =
		(unsigned __int128)cursor_u64(body) * NS_PER_S / parser->provider->ticks_per_second;
	body->overrun |= ns >= FXT_TIME_LIMIT;
	return body->overrun ? 0 : ns;
}

static const char *take_string(struct foreign_parser *parser, struct cursor *body,
			       uint64_t reference)
{
	if (reference & FXT_STRINGS) {
		size_t size = reference % FXT_STRINGS;
		const char *text = cursor_bytes(body, (size + FXT_WORD - 1) / FXT_WORD * FXT_WORD);
		return text ? g_string_chunk_insert_len(parser->inline_strings, text, size) : "";
	}
	const char *text =
		g_hash_table_lookup(parser->provider->strings, GUINT_TO_POINTER(reference));
	if (!text && reference)
		trace_warn(parser->out->trace, "the trace uses names that it does not define");
	return text ? text : "";
}

static struct koids take_koids(struct foreign_parser *parser, struct cursor *body,
			       uint64_t reference)
{
	struct koids koids = { 0 };
	const struct koids *known =
		g_hash_table_lookup(parser->provider->threads, GUINT_TO_POINTER(reference));
	if (!reference)
		cursor_copy(body, &koids, sizeof(koids));
	else if (known)
		koids = *known;
	else
		trace_warn(parser->out->trace, "the trace uses threads that it does not define");
	return koids;
}

static uint32_t thread_of(struct foreign_parser *parser, struct koids koids)
{
	return trace_add_thread(parser->out->trace, koids.process, koids.thread, NULL);
}

static void take_arg(struct foreign_parser *parser, struct cursor *body, struct args *args)
{
	uint64_t header = cursor_u64(body), type = fxt_bits(header, 0, 4);
	struct cursor c = cursor_slice(body, (fxt_bits(header, 4, 12) - 1) * FXT_WORD);
	struct event_arg arg = { .name = take_string(parser, &c, fxt_bits(header, 16, 16)) };
	bool is_wide = type == FXT_ARG_INT64 || type == FXT_ARG_UINT64 || type == FXT_ARG_DOUBLE ||
		       type == FXT_ARG_POINTER || type == FXT_ARG_KOID;
	uint64_t bits = is_wide ? cursor_u64(&c) : header >> 32;
	arg.number = type == FXT_ARG_INT32 ? (int32_t)bits : (int64_t)bits;
	double value = type == FXT_ARG_UINT64 ? (double)bits : (double)arg.number;
	if (type == FXT_ARG_DOUBLE) {
		char text[G_ASCII_DTOSTR_BUF_SIZE];
		memcpy(&value, &bits, sizeof(value));
		arg.text = g_string_chunk_insert(parser->inline_strings,
						 g_ascii_dtostr(text, sizeof(text), value));
	} else if (type == FXT_ARG_STRING) {
		arg.text = take_string(parser, &c, fxt_bits(header, 32, 16));
	}
	body->overrun |= c.overrun;
	args->list[args->count] = arg;
	args->values[args->count] = value;
	args->numeric[args->count++] = type >= FXT_ARG_INT32 && type <= FXT_ARG_DOUBLE;
}

static void take_args(struct foreign_parser *parser, struct cursor *body, size_t count,
		      struct args *args)
{
	for (args->count = 0; args->count < count;)
		take_arg(parser, body, args);
}

static const struct event_arg *find_arg(const struct args *args, const char *name)
{
	for (size_t i = 0; i < args->count; i++) {
		if (g_str_equal(args->list[i].name, name))
			return &args->list[i];
	}
	return NULL;
}

static int64_t number_or(const struct args *args, const char *name, int64_t otherwise)
{
	const struct event_arg *arg = find_arg(args, name);
	return arg && !arg->text ? arg->number : otherwise;
}

static void add_counters(struct foreign_parser *parser, struct event event, const char *name,
			 const struct args *args, uint64_t id)
{
	event.kind = EVENT_COUNTER;
	for (size_t i = 0; i < args->count; i++) {
		if (!args->numeric[i])
			continue;
		g_autofree char *full =
			g_strdup_printf("%s:%s:%" PRIu64, name, args->list[i].name, id);
		event.id = trace_add_name(parser->out->trace, full);
		event.value = args->values[i];
		event_sorter_add(parser->sorter, &event);
	}
}

static void add_instant(struct foreign_parser *parser, struct event event, const char *name,
			const struct args *args)
{
	event.kind = EVENT_INSTANT;
	event.id = trace_add_name(parser->out->trace, name);
	event.arg_count = args->count;
	event.args = args->list;
	event_sorter_add(parser->sorter, &event);
}

static void take_event(struct foreign_parser *parser, uint64_t header, struct cursor *body)
{
	uint64_t type = fxt_bits(header, 16, 4);
	struct event event = { .time_ns = take_time(parser, body), .cpu = NO_CPU };
	struct koids koids = take_koids(parser, body, fxt_bits(header, 24, 8));
	const char *category = take_string(parser, body, fxt_bits(header, 32, 16));
	const char *name = take_string(parser, body, fxt_bits(header, 48, 16));
	struct args args;
	take_args(parser, body, fxt_bits(header, 20, 4), &args);
	uint64_t last_word = type == FXT_COMPLETE ? take_time(parser, body) :
			     type == FXT_COUNTER  ? cursor_u64(body) :
						    0;
	if (body->overrun)
		return;
	event.thread = thread_of(parser, koids);
	if (type == FXT_INSTANT) {
		add_instant(parser, event, name, &args);
	} else if (type == FXT_COUNTER) {
		add_counters(parser, event, name, &args, last_word);
	} else if (type == FXT_END) {
		event.kind = EVENT_END;
		event_sorter_add(parser->sorter, &event);
	} else if (type == FXT_BEGIN || type == FXT_COMPLETE) {
		event.kind = EVENT_BEGIN;
		event.id = trace_add_function(
			parser->out->trace,
			&(struct trace_function){ .name = name, .module = category });
		// magic-trace's mark.
		event.flags = find_arg(&args, "inferred_start_time") ? EVENT_INFERRED : 0;
		if (type == FXT_BEGIN)
			event_sorter_add(parser->sorter, &event);
		else
			event_sorter_add_span(parser->sorter, &event, last_word);
	} else {
		trace_warn(parser->out->trace,
			   "asynchronous and flow events are left out; Perfetto shows them");
	}
}

static enum thread_state state_of(uint64_t fuchsia_state)
{
	static const enum thread_state states[] = { STATE_RUNNABLE, STATE_RUNNABLE, STATE_STOPPED,
						    STATE_SLEEPING, STATE_DEAD,	    STATE_DEAD };
	return fuchsia_state < G_N_ELEMENTS(states) ? states[fuchsia_state] : STATE_UNKNOWN;
}

// The idle task is thread 0, or has the least weight.
static uint32_t scheduled_thread(struct foreign_parser *parser, struct koids koids, int64_t weight)
{
	return !koids.thread || weight == INT32_MIN ? NO_THREAD : thread_of(parser, koids);
}

static void take_legacy_switch(struct foreign_parser *parser, uint64_t header, struct cursor *body,
			       struct event *event)
{
	event->cpu = fxt_bits(header, 16, 8);
	event->sched.state = state_of(fxt_bits(header, 24, 4));
	event->sched.priority = fxt_bits(header, 44, 8);
	event->sched.next_priority = fxt_bits(header, 52, 8);
	struct koids out = take_koids(parser, body, fxt_bits(header, 28, 8));
	struct koids in = take_koids(parser, body, fxt_bits(header, 36, 8));
	event->thread =
		scheduled_thread(parser, out, out.process || event->sched.priority ? 0 : INT32_MIN);
	event->id = scheduled_thread(parser, in,
				     in.process || event->sched.next_priority ? 0 : INT32_MIN);
}

static void take_scheduling(struct foreign_parser *parser, uint64_t header, struct cursor *body)
{
	uint64_t type = header >> 60;
	if (type > THREAD_WAKEUP)
		return;
	struct event event = { take_time(parser, body), .cpu = fxt_bits(header, 20, 16),
			       .kind = type == THREAD_WAKEUP ? EVENT_WAKEUP : EVENT_SWITCH };
	event.sched.other_cpu = NO_CPU;
	if (type == LEGACY_SWITCH) {
		take_legacy_switch(parser, header, body, &event);
	} else {
		struct koids first = { .thread = cursor_u64(body) };
		struct koids second = { .thread = type == CONTEXT_SWITCH ? cursor_u64(body) : 0 };
		struct args args;
		take_args(parser, body, fxt_bits(header, 16, 4), &args);
		if (type == THREAD_WAKEUP)
			second.thread = number_or(&args, "waker", 0);
		else
			event.sched.state = state_of(fxt_bits(header, 36, 4));
		int64_t weight = number_or(&args, "outgoing_weight", NORMAL_PRIORITY);
		int64_t next_weight = number_or(&args, "incoming_weight", NORMAL_PRIORITY);
		event.thread = scheduled_thread(parser, first, weight);
		event.id = scheduled_thread(parser, second, next_weight);
		event.sched.priority = weight;
		event.sched.next_priority = next_weight;
	}
	if (!body->overrun && event.cpu != NO_CPU &&
	    (event.kind == EVENT_SWITCH || event.thread != NO_THREAD))
		event_sorter_add(parser->sorter, &event);
}

static void take_object(struct foreign_parser *parser, uint64_t header, struct cursor *body)
{
	uint64_t type = fxt_bits(header, 16, 8), koid = cursor_u64(body);
	const char *name = take_string(parser, body, fxt_bits(header, 24, 16));
	struct args args;
	take_args(parser, body, fxt_bits(header, 40, 4), &args);
	if (body->overrun)
		return;
	if (type == FXT_OBJECT_PROCESS)
		trace_name_process(parser->out->trace, koid, name);
	else if (type == FXT_OBJECT_THREAD)
		trace_add_thread(parser->out->trace, number_or(&args, "process", 0), koid, name);
}

static void take_log(struct foreign_parser *parser, uint64_t header, struct cursor *body)
{
	struct event event = { .time_ns = take_time(parser, body), .cpu = NO_CPU };
	event.thread = thread_of(parser, take_koids(parser, body, fxt_bits(header, 32, 8)));
	const char *text = take_string(parser, body, FXT_STRINGS | fxt_bits(header, 16, 15));
	if (!body->overrun)
		add_instant(parser, event, "log",
			    &(struct args){ .count = 1, .list = { { "message", text, 0 } } });
}

static void take_metadata(struct foreign_parser *parser, uint64_t header)
{
	uint64_t type = fxt_bits(header, 16, 4);
	if (type == PROVIDER_INFO || type == PROVIDER_SECTION)
		select_provider(parser, fxt_bits(header, 20, 32));
	else if (type == PROVIDER_EVENT && fxt_bits(header, 52, 4) == 0)
		trace_warn(parser->out->trace,
			   "the producer's buffer filled up, so events are missing");
}

static void take_definition(struct foreign_parser *parser, uint64_t header, struct cursor *body)
{
	uint64_t type = fxt_bits(header, 0, 4);
	uint64_t index = fxt_bits(header, 16, type == FXT_STRING ? 15 : 8);
	if (!index)
		return;
	if (type == FXT_STRING) {
		const char *text =
			take_string(parser, body, FXT_STRINGS | fxt_bits(header, 32, 15));
		g_hash_table_insert(parser->provider->strings, GUINT_TO_POINTER(index),
				    g_strdup(text));
	} else {
		struct koids koids = take_koids(parser, body, 0);
		g_hash_table_insert(parser->provider->threads, GUINT_TO_POINTER(index),
				    g_memdup2(&koids, sizeof(koids)));
	}
}

static bool foreign_take_record(struct fxt_parser *base, uint64_t header, struct cursor *body,
				GError **error)
{
	struct foreign_parser *parser = (struct foreign_parser *)base;
	g_string_chunk_clear(parser->inline_strings);
	uint64_t type = fxt_bits(header, 0, 4);
	if (type == FXT_METADATA) {
		take_metadata(parser, header);
	} else if (type == FXT_INITIALIZATION) {
		parser->provider->ticks_per_second = cursor_u64(body);
		body->overrun |= !parser->provider->ticks_per_second;
	} else if (type == FXT_STRING || type == FXT_THREAD) {
		take_definition(parser, header, body);
	} else if (type == FXT_EVENT) {
		take_event(parser, header, body);
	} else if (type == FXT_KERNEL_OBJECT) {
		take_object(parser, header, body);
	} else if (type == FXT_SCHEDULING) {
		take_scheduling(parser, header, body);
	} else if (type == FXT_LOG) {
		take_log(parser, header, body);
	}
	if (event_sorter_count(parser->sorter) > MOST_EVENTS)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"FXT from other producers is sorted in memory, and this has over %d events; record a shorter trace",
			MOST_EVENTS);
	return true;
}

static bool foreign_finish(struct fxt_parser *base)
{
	struct foreign_parser *parser = (struct foreign_parser *)base;
	event_sorter_emit(parser->sorter, parser->out);
	return true;
}

static void foreign_free(struct fxt_parser *base)
{
	struct foreign_parser *parser = (struct foreign_parser *)base;
	event_sorter_free(parser->sorter);
	g_hash_table_unref(parser->providers);
	g_string_chunk_free(parser->inline_strings);
	g_free(parser);
}

struct fxt_parser *fxt_foreign_parser_new(struct emitter *out)
{
	struct foreign_parser *parser = g_new0(struct foreign_parser, 1);
	parser->parser =
		(struct fxt_parser){ NULL, foreign_take_record, foreign_finish, foreign_free };
	parser->out = out;
	parser->sorter = event_sorter_new();
	parser->providers = g_hash_table_new_full(NULL, NULL, NULL, provider_free);
	parser->inline_strings = g_string_chunk_new(256);
	select_provider(parser, 0);
	return &parser->parser;
}
