#include "sched/states_decode.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/units.h"
#include "sched/sched_record.h"
#include "sched/state_log.h"

enum {
	CACHE_SLOTS = 1 << 10,
	RECORDS_AT_ONCE = 1 << 10,
};

// The part of one snapshot that no later one covers.
struct piece {
	const struct snapshot *snapshot;
	json_t *index;
	uint64_t from_ns, to_ns;
};

struct cached_key {
	int32_t key;
	uint32_t thread;
};

struct decoder {
	struct emitter *out;
	uint64_t origin_ns, now_ns;
	uint8_t flags;
	uint64_t losses, lost;
	GHashTable *rows; // Key -> the task's row in this piece.
	GHashTable *traced; // Tid -> whether it is, for every thread added.
	struct cached_key cache[CACHE_SLOTS];
};

static json_int_t cell(const json_t *row, size_t column)
{
	return json_integer_value(json_array_get(row, column));
}

static uint64_t time_of(const json_t *value)
{
	return MAX(json_integer_value(value), 0);
}

static uint32_t add_thread(struct decoder *decoder, int32_t key)
{
	const json_t *row = g_hash_table_lookup(decoder->rows, GINT_TO_POINTER(key));
	int32_t tid = cell(row, TASK_TID);
	if (tid <= 0)
		return NO_THREAD;
	struct trace *trace = decoder->out->trace;
	uint32_t known = trace_thread_count(trace);
	uint32_t thread = trace_add_thread(trace, cell(row, TASK_PID), tid, NULL);
	const char *name = json_string_value(json_array_get(row, TASK_NAME));
	bool is_ours =
		thread >= known || g_hash_table_contains(decoder->traced, GINT_TO_POINTER(tid));
	// The main source may have lost the news of a new name.
	bool is_latest = json_is_true(json_array_get(row, TASK_NAME_IS_LATEST));
	if (name && *name && (is_ours || is_latest || !*trace_thread(trace, thread)->name))
		trace_add_thread(trace, 0, tid, name);
	// A thread that the main source knew is no bystander.
	if (is_ours)
		g_hash_table_insert(
			decoder->traced, GINT_TO_POINTER(tid),
			GINT_TO_POINTER(json_is_true(json_array_get(row, TASK_TRACED))));
	return thread;
}

static inline uint32_t thread_of(struct decoder *decoder, int32_t key)
{
	if (!key)
		return NO_THREAD;
	struct cached_key *slot = &decoder->cache[(uint32_t)key % CACHE_SLOTS];
	if (G_UNLIKELY(slot->key != key))
		*slot = (struct cached_key){ key, add_thread(decoder, key) };
	return slot->thread;
}

static inline uint64_t advance(struct decoder *decoder, uint64_t time_ns)
{
	decoder->now_ns = MAX(decoder->now_ns, time_ns);
	return decoder->now_ns - decoder->origin_ns;
}

static void emit_loss(struct decoder *decoder, struct event gap, uint64_t from_ns, uint64_t to_ns)
{
	gap.kind = EVENT_GAP;
	gap.id = GAP_LOST_SCHED;
	gap.thread = NO_THREAD;
	gap.time_ns = advance(decoder, from_ns);
	gap.duration_ns = to_ns - MIN(to_ns, decoder->now_ns);
	emit(decoder->out, gap);
}

static inline void emit_record(struct decoder *decoder, const struct piece *piece,
			       const struct state_record *record)
{
	if (G_UNLIKELY(record->kind >= LOGGED_LOSS)) {
		decoder->losses++;
		decoder->lost += record->lost;
		emit_loss(decoder, (struct event){ .cpu = record->cpu, .lost = record->lost },
			  record->time_ns, MIN(record->lost_until_ns, piece->to_ns));
		return;
	}
	static const uint8_t kinds[] = { EVENT_SWITCH, EVENT_WAKEUP, EVENT_WAKEUP,
					 EVENT_MIGRATION };
	struct event event = {
		.time_ns = advance(decoder, record->time_ns),
		.thread = thread_of(decoder, record->task),
		.id = record->kind == LOGGED_MIGRATION ? 0 : thread_of(decoder, record->other),
		.kind = kinds[record->kind],
		.flags = decoder->flags | (record->kind == LOGGED_BIRTH ? EVENT_NEW_THREAD : 0),
		.cpu = record->cpu,
		.sched = { MIN(record->state, STATE_DEAD), record->priority, record->next_priority,
			   record->other_cpu },
	};
	if (event.kind == EVENT_SWITCH ? event.cpu != NO_CPU : event.thread != NO_THREAD)
		emit(decoder->out, event);
}

// Those that are running go last, so that readers that take these for switches keep them there.
static void emit_first_states(struct decoder *decoder, const struct piece *piece, bool running)
{
	size_t i;
	const json_t *row;
	json_array_foreach(json_object_get(piece->index, "tasks"), i, row) {
		json_int_t state = cell(row, TASK_STATE), cpu = cell(row, TASK_CPU);
		if (state <= STATE_UNKNOWN || state >= STATE_DEAD || cpu < 0 || cpu >= NO_CPU ||
		    running != (state == STATE_RUNNING))
			continue;
		uint32_t thread = thread_of(decoder, cell(row, TASK_KEY));
		if (thread == NO_THREAD)
			continue;
		emit(decoder->out,
		     (struct event){ .time_ns = advance(decoder, piece->from_ns),
				     .thread = running ? NO_THREAD : thread,
				     .id = running ? thread : NO_THREAD,
				     .kind = EVENT_SWITCH,
				     .flags = EVENT_INFERRED | decoder->flags,
				     .cpu = cpu,
				     .sched = { running ? STATE_RUNNABLE : state, NORMAL_PRIORITY,
						NORMAL_PRIORITY, 0 } });
	}
}

static void emit_throttles(struct decoder *decoder, const struct piece *piece)
{
	size_t i;
	const json_t *row;
	json_array_foreach(json_object_get(piece->index, "throttles"), i, row) {
		int32_t pid = cell(row, 0);
		uint64_t from_ns = MAX(time_of(json_array_get(row, 1)), piece->from_ns);
		uint64_t to_ns = MIN(time_of(json_array_get(row, 2)), piece->to_ns);
		if (from_ns >= to_ns || pid <= 0)
			continue;
		emit(decoder->out, (struct event){ .time_ns = from_ns - decoder->origin_ns,
						   .thread = trace_add_thread(decoder->out->trace,
									      pid, pid, NULL),
						   .id = GAP_THROTTLED,
						   .kind = EVENT_GAP,
						   .flags = EVENT_ESTIMATED,
						   .cpu = NO_CPU,
						   .duration_ns = to_ns - from_ns });
	}
}

static bool emit_records(struct decoder *decoder, const struct piece *piece, GError **error)
{
	g_autofree char *path =
		g_build_filename(piece->snapshot->directory, STATE_RECORDS_NAME, NULL);
	g_auto(scoped_fd) fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fail_errno(error, "cannot open %s", path);
	struct state_record records[RECORDS_AT_ONCE];
	for (ssize_t size = sizeof(records); size == sizeof(records) && !decoder->out->error;) {
		size = fd_read(fd, records, sizeof(records), path, error);
		if (size < 0)
			return false;
		for (size_t i = 0; i < size / sizeof(*records); i++) {
			if (records[i].time_ns >= piece->to_ns)
				return true;
			emit_record(decoder, piece, &records[i]);
		}
	}
	return true;
}

static bool emit_piece(struct decoder *decoder, const struct piece *piece, uint64_t covered_ns,
		       GError **error)
{
	bool partial = json_is_true(json_object_get(piece->index, "partial"));
	json_object_set_new(trace_notes(decoder->out->trace), "states",
			    json_string(partial ? "perf" : "ftrace"));
	decoder->flags = partial ? EVENT_PARTIAL : 0;
	memset(decoder->cache, 0, sizeof(decoder->cache));
	g_hash_table_remove_all(decoder->rows);
	size_t i;
	json_t *row;
	json_array_foreach(json_object_get(piece->index, "tasks"), i, row)
		g_hash_table_insert(decoder->rows, GINT_TO_POINTER(cell(row, TASK_KEY)), row);

	bool is_first = covered_ns == decoder->origin_ns;
	uint64_t wanted_ns = is_first ? covered_ns : MAX(covered_ns, piece->snapshot->from_ns);
	bool overwritten = json_is_true(json_object_get(piece->index, "overwritten"));
	if (wanted_ns < piece->from_ns)
		emit_loss(
			decoder,
			(struct event){ .cpu = NO_CPU, .flags = overwritten ? 0 : EVENT_INFERRED },
			wanted_ns, piece->from_ns);
	if (is_first || covered_ns < piece->from_ns) {
		emit_first_states(decoder, piece, false);
		emit_first_states(decoder, piece, true);
	}
	if (!emit_records(decoder, piece, error))
		return false;
	emit_throttles(decoder, piece);
	return true;
}

static void piece_clear(void *data)
{
	json_decref(((struct piece *)data)->index);
}

static bool check_layout(const json_t *index, const char *path, GError **error)
{
	json_int_t version = json_integer_value(json_object_get(index, "version"));
	if (version > STATE_LOG_VERSION)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"%s is from a later release (layout %lld); decode it with that one", path,
			version);
	return version > 0 ||
	       fail_with(error, ERROR_DAMAGED, "%s is damaged: it has no version", path);
}

// From the last to the first, since a later snapshot may reach further back.
static bool find_pieces(const struct decode_job *job, GArray *pieces, GError **error)
{
	uint64_t covered_ns = UINT64_MAX;
	for (size_t i = job->snapshot_count; i > 0; i--) {
		const struct snapshot *snapshot = &job->snapshots[i - 1];
		g_autofree char *path =
			g_build_filename(snapshot->directory, STATE_INDEX_NAME, NULL);
		if (!g_file_test(path, G_FILE_TEST_EXISTS))
			continue;
		json_error_t fault;
		g_autoptr(json_t) index = json_load_file(path, 0, &fault);
		if (!index)
			return fail_with(error, ERROR_DAMAGED, "%s: %s", path, fault.text);
		if (!check_layout(index, path, error))
			return false;
		struct piece piece = {
			snapshot, NULL,
			MAX(time_of(json_object_get(index, "from_ns")), job->origin_ns),
			MIN(time_of(json_object_get(index, "to_ns")) + 1, covered_ns)
		};
		if (piece.from_ns >= piece.to_ns)
			continue;
		piece.index = g_steal_pointer(&index);
		covered_ns = piece.from_ns;
		g_array_append_val(pieces, piece);
	}
	return true;
}

static int by_value(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

static void note_bystanders(const struct decoder *decoder)
{
	g_autoptr(json_t) list = json_array();
	g_autoptr(GList) tids = g_list_sort(g_hash_table_get_keys(decoder->traced), by_value);
	for (const GList *tid = tids; tid; tid = tid->next)
		if (!g_hash_table_lookup(decoder->traced, tid->data))
			json_array_append_new(list, json_integer(GPOINTER_TO_INT(tid->data)));
	if (json_array_size(list))
		json_object_set(trace_notes(decoder->out->trace), "bystanders", list);
}

bool states_decode(const struct decode_job *job, GError **error)
{
	g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(struct piece));
	g_array_set_clear_func(pieces, piece_clear);
	if (!find_pieces(job, pieces, error))
		return false;
	g_autoptr(GHashTable) rows = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) traced = g_hash_table_new(NULL, NULL);
	struct decoder decoder = { .out = job->out,
				   .origin_ns = job->origin_ns,
				   .now_ns = job->origin_ns,
				   .rows = rows,
				   .traced = traced };
	uint64_t covered_ns = job->origin_ns;
	bool done = true;
	for (size_t i = pieces->len; i > 0 && done; i--) {
		const struct piece *piece = &g_array_index(pieces, struct piece, i - 1);
		done = emit_piece(&decoder, piece, covered_ns, error);
		covered_ns = piece->to_ns;
	}
	// Where the source failed or its files did, threads must not seem to stay as they were.
	uint64_t end_ns = pieces->len ? job->snapshots[job->snapshot_count - 1].to_ns : 0;
	if (!done || covered_ns < end_ns)
		emit_loss(&decoder, (struct event){ .cpu = NO_CPU }, done ? covered_ns : 0, end_ns);
	if (decoder.losses)
		trace_warn(
			job->out->trace,
			"scheduler events were lost (at least %s), as rearview fell behind; thread states are unknown for that time",
			count_text(MAX(decoder.lost, decoder.losses)).text);
	note_bystanders(&decoder);
	return done;
}
