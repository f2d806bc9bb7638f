#include "calls/live/scribe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

enum {
	SLOTS_A_RECORD = 1 << 14,
	GATHERED_BYTES = 1 << 14, // Payloads up to this size are not worth a write of their own.
	LONGEST_NAME = 1 << 20,
};

struct scribe {
	struct engine *engine;
	int fd;
	char *name;
	bool brief;
	GError *error;
	GString *backlog;
	size_t sent; // Of the backlog.
	GArray *described; // A bool for each id.
};

struct scribe *scribe_new(struct engine *engine, int fd, const char *name, bool brief)
{
	struct scribe *scribe = g_new(struct scribe, 1);
	*scribe = (struct scribe){ engine,
				   fd,
				   g_strdup(name),
				   brief,
				   .backlog = g_string_new(JOURNAL_MAGIC),
				   .described = g_array_new(false, true, sizeof(bool)) };
	return scribe;
}

struct scribe *scribe_open(struct engine *engine, const char *directory, GError **error)
{
	g_autofree char *path = g_build_filename(directory, JOURNAL_FILE, NULL);
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (fd >= 0)
		return scribe_new(engine, fd, path, false);
	error_set_errno(error, "cannot create %s", path);
	return NULL;
}

void scribe_free(struct scribe *scribe)
{
	if (!scribe)
		return;
	fd_close(&scribe->fd);
	g_free(scribe->name);
	g_clear_error(&scribe->error);
	g_string_free(scribe->backlog, true);
	g_array_unref(scribe->described);
	g_free(scribe);
}

size_t scribe_backlog(const struct scribe *scribe)
{
	return scribe->backlog->len - scribe->sent;
}

// Returns how much is done with, which after a failure is all.
static size_t write_some(struct scribe *scribe, const void *data, size_t size)
{
	if (scribe->error || !size)
		return size;
	ssize_t count = write(scribe->fd, data, size);
	if (count >= 0)
		return count;
	if (errno == EAGAIN || errno == EINTR)
		return 0;
	fd_write(scribe->fd, data, size, scribe->name, &scribe->error);
	return size;
}

bool scribe_flush(struct scribe *scribe, bool wait, GError **error)
{
	for (;;) {
		scribe->sent += write_some(scribe, scribe->backlog->str + scribe->sent,
					   scribe_backlog(scribe));
		if (!scribe_backlog(scribe) || !wait)
			break;
		poll(&(struct pollfd){ .fd = scribe->fd, .events = POLLOUT }, 1, -1);
	}
	if (!scribe_backlog(scribe)) {
		g_string_truncate(scribe->backlog, 0);
		scribe->sent = 0;
	}
	if (scribe->error)
		g_propagate_error(error, g_error_copy(scribe->error));
	return !scribe->error;
}

// The payload is `head` and then `body`.
static void add_record(struct scribe *scribe, enum journal_type type, const void *head,
		       size_t head_size, const void *body, size_t body_size)
{
	struct journal_header header = { type, head_size + body_size };
	g_string_append_len(scribe->backlog, (const char *)&header, sizeof(header));
	g_string_append_len(scribe->backlog, head, head_size);
	size_t done = 0;
	if (body_size > GATHERED_BYTES) {
		scribe_flush(scribe, false, NULL);
		done = scribe_backlog(scribe) ? 0 : write_some(scribe, body, body_size);
	}
	if (done < body_size)
		g_string_append_len(scribe->backlog, (const char *)body + done, body_size - done);
	g_string_append_len(scribe->backlog, "\0\0\0\0\0\0\0", -header.size % 8);
}

static void describe(struct scribe *scribe, uint32_t id)
{
	g_array_index(scribe->described, bool, id) = true;
	size_t index;
	const struct unit *unit = catalog_function(scribe->engine->catalog, id, &index);
	if (!unit)
		return;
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

static bool *described_flags(struct scribe *scribe)
{
	g_array_set_size(scribe->described, catalog_id_limit(scribe->engine->catalog));
	return (bool *)scribe->described->data;
}

void scribe_clock(struct scribe *scribe)
{
	struct clock_pair pairs[] = { scribe->engine->first_pair, clock_pair_now() };
	add_record(scribe, JOURNAL_CLOCK, pairs, sizeof(pairs), NULL, 0);
}

void scribe_lane(struct scribe *scribe, const struct lane *lane)
{
	add_record(scribe, JOURNAL_LANE, &lane->about, sizeof(lane->about), NULL, 0);
}

void scribe_start(struct scribe *scribe, struct journal_start start, const GArray *frames)
{
	const bool *described = described_flags(scribe);
	size_t count = frames ? MIN(frames->len, JOURNAL_MOST_FRAMES) : 0;
	for (size_t i = 0; i < count; i++) {
		uint32_t id = g_array_index(frames, struct journal_frame, i).function;
		if (id < scribe->described->len && !described[id])
			describe(scribe, id);
	}
	add_record(scribe, JOURNAL_START, &start, sizeof(start), count ? frames->data : NULL,
		   count * sizeof(struct journal_frame));
}

void scribe_slots(struct scribe *scribe, const struct ring_slot *slots, size_t count)
{
	const bool *described = described_flags(scribe);
	uint32_t limit = scribe->described->len;
	for (size_t at = 0; at < count; at += SLOTS_A_RECORD) {
		size_t end = MIN(at + SLOTS_A_RECORD, count);
		for (size_t i = at; i < end; i++) {
			// The program may be writing to this memory.
			uint32_t id = __atomic_load_n(&slots[i].site, __ATOMIC_RELAXED) >> 1;
			if (G_UNLIKELY(id < limit && !described[id]))
				describe(scribe, id);
		}
		add_record(scribe, JOURNAL_SLOTS, NULL, 0, slots + at, (end - at) * sizeof(*slots));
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
