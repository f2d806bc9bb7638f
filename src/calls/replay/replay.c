#include "calls/replay/replay.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "calls/replay/account.h"
#include "calls/replay/merge.h"
#include "calls/replay/nesting.h"
#include "calls/replay/records.h"

// A thread may be preempted between reading the clock and publishing the event.
#define MERGE_DELAY_NS (12 * NS_PER_MS)
#define LONGEST_TRACE_NS (UINT64_C(1) << 62)

enum {
	MOST_IDS = 1 << 26
};

// One thread, through its lanes and through the snapshots, which may overlap.
struct thread_replay {
	struct journal_lane lane;
	uint32_t thread;
	struct nesting *nesting;
	bool open;
	uint64_t position; // Of the next slot in the journal,
	uint64_t decoded_position; // and of the first that is new.
	uint64_t known_ns, stops_until_ns;
	uint64_t dropped_ticks; // Of the last drops that it has been through.
};

typedef struct replay {
	const struct decode_job *job;
	struct nesting_context context;
	struct merge *merge;
	struct emitter *to_merge;
	GArray *functions;
	GArray *drops; // Of the current lane.
	GHashTable *threads; // By tid.
	struct thread_replay *current; // NULL within a lane that is past.
	uint64_t scale_span; // Ticks between the readings of the scale in use.
	struct account account;
} replay_t;

static void thread_replay_free(void *thread)
{
	nesting_free(((struct thread_replay *)thread)->nesting);
	g_free(thread);
}

static void replay_clear(struct replay *replay)
{
	merge_free(replay->merge);
	emitter_free(replay->to_merge);
	g_array_unref(replay->functions);
	g_array_unref(replay->drops);
	g_hash_table_unref(replay->threads);
	json_decref(replay->account.keeper_notes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(replay_t, replay_clear)

static void close_thread(struct replay *replay, struct thread_replay *thread)
{
	if (thread->open)
		thread->known_ns =
			nesting_close(thread->nesting, &replay->context, thread->known_ns);
	thread->open = false;
}

static void read_clock(struct replay *replay, struct cursor *c)
{
	struct clock_pair pairs[2];
	cursor_copy(c, pairs, sizeof(pairs));
	// Each new scale moves times by a few nanoseconds, so one is kept until it is outgrown.
	uint64_t span = pairs[1].ticks - pairs[0].ticks;
	if (span - span / 4 > replay->scale_span) {
		replay->scale_span = span;
		replay->context.scale = clock_scale_between(pairs[0], pairs[1]);
		replay->context.scale.base.ns -= replay->job->origin_ns;
	}
	// With a margin, as a lossless ring is read on after the clock.
	replay->context.latest_ns =
		MIN(pairs[1].ns - MIN(pairs[1].ns, replay->job->origin_ns), LONGEST_TRACE_NS) +
		NS_PER_S;
}

static void read_function(struct replay *replay, struct cursor *c)
{
	struct journal_function head;
	cursor_copy(c, &head, sizeof(head));
	struct trace_function function = { .line = head.line };
	function.name = cursor_string(c);
	function.symbol = cursor_string(c);
	function.module = cursor_string(c);
	function.file = cursor_string(c);
	if (c->overrun || head.id < FIRST_FUNCTION_ID || head.id >= MOST_IDS)
		return;
	size_t known = replay->functions->len;
	if (known <= head.id)
		g_array_set_size(replay->functions, head.id + 1);
	uint32_t *functions = (uint32_t *)replay->functions->data;
	for (; known <= head.id; known++)
		functions[known] = UNKNOWN_FUNCTION;
	// Each snapshot repeats them, and a call in progress must end as it began.
	if (functions[head.id] == UNKNOWN_FUNCTION)
		functions[head.id] = trace_add_function(replay->job->out->trace, &function);
	replay->context.functions = functions;
	replay->context.function_count = replay->functions->len;
}

static void read_lane(struct replay *replay, struct cursor *c)
{
	struct journal_lane lane;
	cursor_copy(c, &lane, sizeof(lane));
	lane.name[sizeof(lane.name) - 1] = lane.process_name[sizeof(lane.process_name) - 1] = 0;
	struct thread_replay *thread =
		g_hash_table_lookup(replay->threads, GINT_TO_POINTER(lane.tid));
	replay->current = NULL;
	if (c->overrun || (thread && lane.serial < thread->lane.serial))
		return;
	struct trace *trace = replay->job->out->trace;
	uint32_t id = trace_add_thread(trace, lane.pid, lane.tid, lane.name);
	trace_name_process(trace, lane.pid, lane.process_name);
	if (!thread) {
		thread = g_new(struct thread_replay, 1);
		*thread = (struct thread_replay){ .thread = id, .nesting = nesting_new(id) };
		g_hash_table_insert(replay->threads, GINT_TO_POINTER(lane.tid), thread);
	}
	if (lane.serial != thread->lane.serial)
		close_thread(replay, thread);
	thread->lane = lane;
	replay->current = thread;
}

static void read_start(struct replay *replay, struct thread_replay *thread, struct cursor *c)
{
	struct journal_start start;
	cursor_copy(c, &start, sizeof(start));
	thread->position = start.position;
	if (thread->open && start.position <= thread->decoded_position)
		return;
	if (thread->open) {
		close_thread(replay, thread);
		uint64_t resumed_ns =
			MAX(nesting_time(&replay->context, start.ticks), thread->known_ns);
		// A ring that wraps between two snapshots has lost nothing that it was to keep.
		emit(replay->context.out,
		     (struct event){ thread->known_ns, thread->thread, GAP_LOST_CALLS, EVENT_GAP,
				     start.lost_slots ? 0 : EVENT_INFERRED, .cpu = NO_CPU,
				     .lost = MIN(start.lost_slots, UINT32_MAX),
				     .duration_ns = resumed_ns - thread->known_ns });
		replay->account.lost_slots += start.lost_slots;
	}
	size_t count = cursor_left(c) / sizeof(struct journal_frame);
	nesting_open(thread->nesting, &replay->context, &thread->lane, &start,
		     cursor_bytes(c, count * sizeof(struct journal_frame)), count);
	thread->open = true;
	thread->decoded_position = start.position;
}

static void read_drops(struct replay *replay, struct cursor *c)
{
	size_t count = cursor_left(c) / sizeof(struct journal_drop);
	g_array_set_size(replay->drops, 0);
	g_array_append_vals(replay->drops, cursor_bytes(c, count * sizeof(struct journal_drop)),
			    count);
}

// Takes the thread up to `until_ticks`, through the slots and the drops among them.
static void feed(struct replay *replay, struct thread_replay *thread, const struct ring_slot *slots,
		 size_t count, uint64_t until_ticks)
{
	const struct journal_drop *drops = (struct journal_drop *)replay->drops->data;
	size_t first = replay->drops->len, fed = 0;
	while (first && drops[first - 1].ticks > thread->dropped_ticks)
		first--;
	for (size_t end = first; first < replay->drops->len && drops[first].ticks <= until_ticks;
	     first = end) {
		uint64_t ticks = thread->dropped_ticks = drops[first].ticks;
		while (end < replay->drops->len && drops[end].ticks == ticks)
			end++;
		size_t from = fed;
		while (fed < count && slots[fed].ticks < ticks)
			fed++;
		if (from < fed)
			nesting_feed(thread->nesting, &replay->context, slots + from, fed - from);
		nesting_drop(thread->nesting, &replay->context, drops + first, end - first);
	}
	if (fed < count)
		nesting_feed(thread->nesting, &replay->context, slots + fed, count - fed);
}

static void read_end(struct replay *replay, struct thread_replay *thread, struct cursor *c)
{
	uint64_t ticks = cursor_u64(c);
	feed(replay, thread, NULL, 0, ticks);
	thread->known_ns = MAX(thread->known_ns, nesting_time(&replay->context, ticks));
	// With no later snapshot to go on in, the thread is done with.
	if (replay->job->snapshot_count == 1)
		close_thread(replay, thread);
}

static void read_slots(struct replay *replay, struct thread_replay *thread, struct cursor *c)
{
	size_t count = cursor_left(c) / sizeof(struct ring_slot);
	const struct ring_slot *slots = cursor_bytes(c, count * sizeof(*slots));
	uint64_t seen =
		MIN((thread->decoded_position - MIN(thread->position, thread->decoded_position)) /
			    sizeof(*slots),
		    count);
	if (seen < count)
		feed(replay, thread, slots + seen, count - seen, slots[count - 1].ticks);
	thread->position += count * sizeof(*slots);
	thread->decoded_position = MAX(thread->decoded_position, thread->position);
}

static void read_stops(struct replay *replay, struct thread_replay *thread, struct cursor *c)
{
	while (cursor_left(c) >= sizeof(struct journal_stop)) {
		uint64_t from_ns = nesting_time(&replay->context, cursor_u64(c));
		uint64_t to_ns = nesting_time(&replay->context, cursor_u64(c));
		// The next snapshot repeats them, by a scale that may differ a little.
		if (to_ns <= MAX(from_ns, thread->stops_until_ns + NS_PER_US / 2))
			continue;
		from_ns = MAX(from_ns, thread->stops_until_ns);
		thread->stops_until_ns = to_ns;
		replay->account.stopped_ns += to_ns - from_ns;
		emit(replay->context.out,
		     (struct event){ from_ns, thread->thread, GAP_TRACER, EVENT_GAP, .cpu = NO_CPU,
				     .duration_ns = to_ns - from_ns });
	}
}

static void release_merged(struct replay *replay, uint64_t time_ns)
{
	if (!replay->merge)
		return;
	emitter_flush(replay->to_merge, NULL);
	merge_release(replay->merge, time_ns);
	struct emitter *out = replay->job->out;
	if (emitter_flush(out, NULL))
		out->sink->consume(out->sink, out->events, 0, &out->error);
}

// A thread that has no other to be put in order with need not wait in the merge.
static void go_alone(struct replay *replay, const struct thread_replay *thread)
{
	emitter_flush(replay->to_merge, NULL);
	if (merge_holds_others(replay->merge, thread->thread))
		return;
	merge_release(replay->merge, UINT64_MAX);
	replay->context.out = replay->job->out;
}

static void read_record(struct replay *replay, enum journal_type type, struct cursor *c)
{
	struct thread_replay *thread = replay->current;
	bool open = thread && thread->open;
	switch (type) {
	case JOURNAL_CLOCK:
		read_clock(replay, c);
		break;
	case JOURNAL_FUNCTION:
		read_function(replay, c);
		break;
	case JOURNAL_LANE:
		if (replay->merge)
			replay->context.out = replay->to_merge;
		read_lane(replay, c);
		break;
	case JOURNAL_ALONE:
		if (open && replay->merge)
			go_alone(replay, thread);
		break;
	case JOURNAL_START:
		if (thread)
			read_start(replay, thread, c);
		break;
	case JOURNAL_SLOTS:
		if (open)
			read_slots(replay, thread, c);
		break;
	case JOURNAL_STOPS:
		if (open)
			read_stops(replay, thread, c);
		break;
	case JOURNAL_END:
		if (open)
			read_end(replay, thread, c);
		break;
	case JOURNAL_DROPS:
		read_drops(replay, c);
		break;
	case JOURNAL_ROUND: {
		uint64_t time_ns = nesting_time(&replay->context, cursor_u64(c));
		release_merged(replay, time_ns - MIN(time_ns, MERGE_DELAY_NS));
		break;
	}
	case JOURNAL_NOTES:
		json_decref(replay->account.keeper_notes);
		replay->account.keeper_notes = json_loadb((const char *)c->data, c->size, 0, NULL);
		break;
	}
}

static bool read_journal(struct replay *replay, struct records *taken, const char *name,
			 GError **error)
{
	g_autoptr(records_t) records = taken;
	replay->current = NULL;
	g_array_set_size(replay->drops, 0);
	for (uint32_t type, last = 0; !replay->job->out->error; last = type) {
		struct cursor payload;
		if (!records_next(records, &type, &payload, error))
			return false;
		if (!type && last != JOURNAL_NOTES)
			trace_warn(replay->job->out->trace,
				   "%s is cut short; the calls up to the cut are kept", name);
		if (!type)
			break;
		read_record(replay, type, &payload);
	}
	return true;
}

static bool read_snapshots(struct replay *replay, GError **error)
{
	const struct decode_job *job = replay->job;
	const char *name = "the stream of calls";
	if (job->stream)
		return read_journal(replay, records_of_stream(job->stream, name), name, error);
	for (size_t i = 0; i < job->snapshot_count; i++) {
		g_autofree char *path =
			g_build_filename(job->snapshots[i].directory, JOURNAL_FILE, NULL);
		g_auto(scoped_fd) fd = open(path, O_RDONLY | O_CLOEXEC);
		if (fd < 0 && errno != ENOENT)
			return fail_errno(error, "cannot open %s", path);
		if (fd >= 0 && !read_journal(replay, records_of_file(fd, path), path, error))
			return false;
	}
	return true;
}

bool replay_calls(const struct decode_job *job, GError **error)
{
	g_auto(replay_t) replay = {
		.job = job,
		.context = { .out = job->out,
			     .omits_ends =
				     json_is_true(json_object_get(job->extra, "begins-only")) },
		.functions = g_array_new(false, false, sizeof(uint32_t)),
		.drops = g_array_new(false, false, sizeof(struct journal_drop)),
		.threads = g_hash_table_new_full(NULL, NULL, NULL, thread_replay_free),
	};
	if (json_is_true(json_object_get(job->extra, "in-order"))) {
		replay.merge = merge_new(job->out);
		replay.context.out = replay.to_merge =
			emitter_new(job->out->trace, merge_sink(replay.merge));
	}
	if (!read_snapshots(&replay, error))
		return false;
	g_autoptr(GList) threads = g_hash_table_get_values(replay.threads);
	for (GList *link = threads; link; link = link->next)
		close_thread(&replay, link->data);
	release_merged(&replay, UINT64_MAX);
	replay.account.calls = replay.context.calls;
	replay.account.inferred_ends = replay.context.inferred_ends;
	replay.account.bad_slots = replay.context.bad_slots;
	account_write(&replay.account, job);
	return emitter_flush(job->out, error);
}
