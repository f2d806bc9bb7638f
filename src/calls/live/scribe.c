#include "calls/live/scribe.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/conduit.h"
#include "base/io.h"

enum {
	SLOTS_A_RECORD = 1 << 14,
	GATHERED_BYTES = 1 << 14, // Payloads up to this size are not worth a write of their own.
	SLOTS_A_LINE = 4, // Of the cache.
	PREFETCH_SLOTS = 128,
	LONGEST_NAME = 1 << 20,
};

struct scribe {
	struct engine *engine;
	struct conduit *stream; // Or else a file.
	int fd;
	char *path;
	bool brief;
	GError *error;
	GString *backlog;
	size_t sent; // Of the backlog.
	GBytes *drops; // The last that were written.
	GArray *described; // A bool for each id.
	struct preload *preload;
	GArray *awaited; // The ids whose descriptions wait for the preload,
	GString *held; // and the records that wait for those.
};

struct scribe *scribe_new(struct engine *engine, struct conduit *stream, bool brief)
{
	struct scribe *scribe = g_new(struct scribe, 1);
	*scribe = (struct scribe){ engine,
				   stream,
				   .fd = -1,
				   .brief = brief,
				   .backlog = g_string_new(JOURNAL_MAGIC),
				   .described = g_array_new(false, true, sizeof(bool)),
				   .awaited = g_array_new(false, false, sizeof(uint32_t)),
				   .held = g_string_new(NULL) };
	return scribe;
}

struct scribe *scribe_open(struct engine *engine, const char *directory, GError **error)
{
	g_autofree char *path = g_build_filename(directory, JOURNAL_FILE, NULL);
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (fd < 0) {
		error_set_errno(error, "cannot create %s", path);
		return NULL;
	}
	struct scribe *scribe = scribe_new(engine, NULL, false);
	scribe->fd = fd;
	scribe->path = g_steal_pointer(&path);
	return scribe;
}

void scribe_free(struct scribe *scribe)
{
	if (!scribe)
		return;
	if (scribe->stream)
		conduit_close(scribe->stream);
	fd_close(&scribe->fd);
	g_free(scribe->path);
	g_clear_error(&scribe->error);
	g_string_free(scribe->backlog, true);
	g_bytes_unref(scribe->drops);
	g_array_unref(scribe->described);
	g_array_unref(scribe->awaited);
	g_string_free(scribe->held, true);
	g_free(scribe);
}

void scribe_set_preload(struct scribe *scribe, struct preload *preload)
{
	scribe->preload = preload;
}

static size_t unsent(const struct scribe *scribe)
{
	return scribe->backlog->len - scribe->sent;
}

size_t scribe_backlog(const struct scribe *scribe)
{
	return unsent(scribe) + scribe->held->len;
}

size_t scribe_room(struct scribe *scribe)
{
	if (scribe->awaited->len)
		return 0;
	size_t room = SIZE_MAX;
	if (scribe->stream)
		conduit_room(scribe->stream, &room);
	return room - MIN(room, scribe_backlog(scribe));
}

// Returns how much is done with, which after a failure is all.
static size_t write_some(struct scribe *scribe, const void *data, size_t size)
{
	if (scribe->error || !size)
		return size;
	if (!scribe->stream) {
		fd_write(scribe->fd, data, size, scribe->path, &scribe->error);
		return size;
	}
	size_t count;
	void *room = conduit_room(scribe->stream, &count);
	count = MIN(count, size);
	memcpy(room, data, count);
	conduit_send(scribe->stream, count);
	return count;
}

static void send_backlog(struct scribe *scribe, bool wait)
{
	for (;;) {
		scribe->sent +=
			write_some(scribe, scribe->backlog->str + scribe->sent, unsent(scribe));
		if (!unsent(scribe) || !wait)
			break;
		conduit_await_room(scribe->stream);
	}
	if (!unsent(scribe)) {
		g_string_truncate(scribe->backlog, 0);
		scribe->sent = 0;
	}
}

// The payload is `head` and then `body`.
static void add_record(struct scribe *scribe, enum journal_type type, const void *head,
		       size_t head_size, const void *body, size_t body_size)
{
	GString *kept = scribe->awaited->len ? scribe->held : scribe->backlog;
	struct journal_header header = { type, head_size + body_size };
	g_string_append_len(kept, (const char *)&header, sizeof(header));
	g_string_append_len(kept, head, head_size);
	size_t done = 0;
	if (body_size > GATHERED_BYTES) {
		send_backlog(scribe, false);
		done = scribe_backlog(scribe) ? 0 : write_some(scribe, body, body_size);
	}
	if (done < body_size)
		g_string_append_len(kept, (const char *)body + done, body_size - done);
	g_string_append_len(kept, "\0\0\0\0\0\0\0", -header.size % 8);
}

static void add_description(struct scribe *scribe, uint32_t id)
{
	size_t index;
	const struct unit *unit = catalog_function(scribe->engine->catalog, id, &index);
	const struct module_function *function = &unit->functions[index];
	struct trace_function about = { .symbol = function->symbol,
					.module = module_info(unit->module)->name };
	if (scribe->brief)
		about.name = module_function_name(unit->module, function);
	else
		module_describe(unit->module, function, &about);
	struct journal_function head = { id, about.line };
	g_autoptr(GString) body = g_string_new(NULL);
	const char *const texts[] = { about.name, about.symbol, about.module, about.file };
	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
		if (texts[i])
			g_string_append_len(body, texts[i], strnlen(texts[i], LONGEST_NAME));
		g_string_append_c(body, 0);
	}
	add_record(scribe, JOURNAL_FUNCTION, &head, sizeof(head), body->str, body->len);
}

static void release_held(struct scribe *scribe)
{
	size_t count;
	g_autofree uint32_t *ids = g_array_steal(scribe->awaited, &count);
	for (size_t i = 0; i < count; i++)
		add_description(scribe, ids[i]);
	g_string_append_len(scribe->backlog, scribe->held->str, scribe->held->len);
	g_string_truncate(scribe->held, 0);
}

bool scribe_flush(struct scribe *scribe, bool wait, GError **error)
{
	if (scribe->awaited->len && (wait || preload_is_done(scribe->preload)))
		release_held(scribe);
	send_backlog(scribe, wait);
	if (scribe->error)
		g_propagate_error(error, g_error_copy(scribe->error));
	return !scribe->error;
}

static void describe(struct scribe *scribe, uint32_t id)
{
	// An id that the program has made up may yet be given out.
	g_array_index(scribe->described, bool, id) = id < catalog_id_limit(scribe->engine->catalog);
	size_t index;
	const struct unit *unit = catalog_function(scribe->engine->catalog, id, &index);
	if (!unit)
		return;
	if (scribe->preload)
		preload_add(scribe->preload, unit->module);
	if (scribe->preload && !preload_is_done(scribe->preload))
		g_array_append_val(scribe->awaited, id);
	else
		add_description(scribe, id);
}

static void describe_if_new(struct scribe *scribe, uint32_t id)
{
	if (G_UNLIKELY(id < scribe->described->len && !g_array_index(scribe->described, bool, id)))
		describe(scribe, id);
}

// Gives every id so far a flag, and makes their number a power of two.
static void cover_ids(struct scribe *scribe)
{
	g_array_set_size(scribe->described,
			 1U << g_bit_storage(catalog_id_limit(scribe->engine->catalog)));
}

void scribe_clock(struct scribe *scribe)
{
	struct clock_pair pairs[] = { scribe->engine->first_pair, clock_pair_now() };
	add_record(scribe, JOURNAL_CLOCK, pairs, sizeof(pairs), NULL, 0);
}

void scribe_lane(struct scribe *scribe, const struct lane *lane)
{
	if (lane->drops != scribe->drops) {
		size_t size = 0;
		const void *drops = lane->drops ? g_bytes_get_data(lane->drops, &size) : NULL;
		add_record(scribe, JOURNAL_DROPS, NULL, 0, drops,
			   MIN(size, JOURNAL_LARGEST_PAYLOAD));
		g_bytes_unref(scribe->drops);
		scribe->drops = lane->drops ? g_bytes_ref(lane->drops) : NULL;
	}
	add_record(scribe, JOURNAL_LANE, &lane->about, sizeof(lane->about), NULL, 0);
}

void scribe_alone(struct scribe *scribe)
{
	add_record(scribe, JOURNAL_ALONE, NULL, 0, NULL, 0);
}

void scribe_start(struct scribe *scribe, struct journal_start start, const GArray *frames)
{
	cover_ids(scribe);
	size_t count = frames ? MIN(frames->len, JOURNAL_MOST_FRAMES) : 0;
	for (size_t i = 0; i < count; i++)
		describe_if_new(scribe, g_array_index(frames, struct journal_frame, i).function);
	add_record(scribe, JOURNAL_START, &start, sizeof(start), count ? frames->data : NULL,
		   count * sizeof(struct journal_frame));
}

// Returns false if some of the slots' functions may need describing.
static bool copy_slots(const struct scribe *scribe, struct ring_slot *to,
		       const struct ring_slot *from, size_t count)
{
	const bool *described = (const bool *)scribe->described->data;
	const uint32_t mask = scribe->described->len - 1;
	uint8_t all = true;
	size_t i = 0;
	for (; i + SLOTS_A_LINE <= count; i += SLOTS_A_LINE) {
		__builtin_prefetch(from + i + PREFETCH_SLOTS);
		__builtin_prefetch(to + i + PREFETCH_SLOTS, 1);
#pragma GCC unroll 4
		for (size_t j = i; j < i + SLOTS_A_LINE; j++) {
			to[j] = from[j];
			all &= described[from[j].site >> 1 & mask];
		}
	}
	for (; i < count; i++) {
		to[i] = from[i];
		all &= described[from[i].site >> 1 & mask];
	}
	return all;
}

// The usual way into a stream, which passes over the slots once. Does nothing if it returns false.
static bool send_known_slots(struct scribe *scribe, const struct ring_slot *slots, size_t count)
{
	if (!scribe->stream || scribe->awaited->len)
		return false;
	struct journal_header header = { JOURNAL_SLOTS, count * sizeof(*slots) };
	size_t size, kept = unsent(scribe);
	char *room = conduit_room(scribe->stream, &size);
	if (size < kept + sizeof(header) + header.size ||
	    !copy_slots(scribe, (struct ring_slot *)(room + kept + sizeof(header)), slots, count))
		return false;
	memcpy(mempcpy(room, scribe->backlog->str + scribe->sent, kept), &header, sizeof(header));
	scribe->sent += kept;
	conduit_send(scribe->stream, kept + sizeof(header) + header.size);
	return true;
}

void scribe_slots(struct scribe *scribe, const struct ring_slot *slots, size_t count)
{
	cover_ids(scribe);
	for (size_t some; count; slots += some, count -= some) {
		some = MIN(count, SLOTS_A_RECORD);
		if (send_known_slots(scribe, slots, some))
			continue;
		// The program may be writing to this memory.
		for (size_t i = 0; i < some; i++)
			describe_if_new(scribe,
					__atomic_load_n(&slots[i].site, __ATOMIC_RELAXED) >> 1);
		add_record(scribe, JOURNAL_SLOTS, NULL, 0, slots, some * sizeof(*slots));
	}
}

void scribe_stops(struct scribe *scribe, const GArray *stops, uint64_t from_ticks)
{
	size_t first = 0;
	while (first < stops->len &&
	       g_array_index(stops, struct journal_stop, first).to_ticks <= from_ticks)
		first++;
	if (first < stops->len)
		add_record(scribe, JOURNAL_STOPS, NULL, 0,
			   &g_array_index(stops, struct journal_stop, first),
			   (stops->len - first) * sizeof(struct journal_stop));
}

void scribe_ticks(struct scribe *scribe, enum journal_type type, uint64_t ticks)
{
	add_record(scribe, type, &ticks, sizeof(ticks), NULL, 0);
}

bool scribe_finish(struct scribe *scribe, const json_t *notes, GError **error)
{
	g_autofree char *text = json_dumps(notes, JSON_COMPACT);
	add_record(scribe, JOURNAL_NOTES, NULL, 0, text, strlen(text));
	return scribe_flush(scribe, true, error);
}
